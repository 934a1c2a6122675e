//! Service-account tokens: which key has signed one, and the long-lived ones that Secrets hold.

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Metadata, Wait, some_of};
use crate::base::{Digest, Error, Result, Secret};
use crate::platform::kube::{Form, Kube};
use crate::platform::pki;

const TOKEN_SECRETS: &str = "/api/v1/secrets?fieldSelector=type%3Dkubernetes.io%2Fservice-account-token";
/// On a Secret whose token keelson has had renewed: the id of the new key.
const RENEWED_FOR: &str = "keelson/renewed-for";
const SECRET_CLAIM: &str = "kubernetes.io/serviceaccount/secret.name";

/// As Kubernetes names the key in each token: the SHA-256 of its public half.
pub fn key_id(key: &Secret) -> Result<String> {
    let body: String = pki::public_key_of(key)?.lines().filter(|line| !line.starts_with("-----")).collect();
    let der = BASE64_STANDARD.decode(body).map_err(|_| Error::permanent("the service-account key is damaged"))?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(Digest::of(der).0))
}

/// The id in a token's header.
pub(super) fn signer_of(token: &[u8]) -> Option<String> {
    field_of(token, 0, "kid")
}

fn field_of(token: &[u8], part: usize, name: &str) -> Option<String> {
    let json = BASE64_URL_SAFE_NO_PAD.decode(token.split(|byte| *byte == b'.').nth(part)?).ok()?;
    serde_json::from_slice::<Value>(&json).ok()?[name].as_str().map(String::from)
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct TokenSecret {
    metadata: Metadata,
    immutable: bool,
    data: Data,
}

#[derive(Default, Deserialize)]
struct Data {
    /// In base64.
    token: Option<Secret>,
}

impl TokenSecret {
    pub async fn all(kube: &Kube) -> Result<Vec<Self>> {
        kube.list(TOKEN_SECRETS, Form::Whole).await
    }

    /// NAMESPACE/NAME
    pub fn name(&self) -> String {
        self.metadata.full_name()
    }

    /// Only a token that was made for this very Secret counts. Anything else in it is its owner's to replace.
    pub fn is_of_another_key(&self, key: &str) -> bool {
        let token = self.token().and_then(|token| BASE64_STANDARD.decode(token).ok()).unwrap_or_default();
        field_of(&token, 1, SECRET_CLAIM).as_ref() == Some(&self.metadata.name)
            && signer_of(&token).as_deref() != Some(key)
    }

    pub fn was_renewed_for(&self, key: &str) -> bool {
        self.metadata.annotations.renewed_for.as_deref() == Some(key) && !self.is_of_another_key(key)
    }

    fn token(&self) -> Option<&str> {
        self.data.token.as_ref().map(Secret::expose).filter(|token| !token.is_empty())
    }
}

/// Empties each old token, and the controller manager then writes a new one. An immutable Secret stays as it is.
pub(super) async fn renew_secrets(kube: &Kube, key: &str) -> Result<Option<Wait>> {
    let mut unfilled = Vec::new();
    for secret in TokenSecret::all(kube).await?.iter().filter(|secret| !secret.immutable) {
        let Metadata { namespace, name, resource_version, .. } = &secret.metadata;
        if secret.is_of_another_key(key) {
            let metadata = json!({"resourceVersion": resource_version, "annotations": {RENEWED_FOR: key}});
            let path = format!("/api/v1/namespaces/{namespace}/secrets/{name}");
            let emptied = kube.discreet().merge(&path, &json!({"metadata": metadata, "data": {"token": null}})).await;
            emptied.map_err(|error| error.context(format_args!("the token in {} cannot be renewed", secret.name())))?;
            tracing::info!("renewing the token in the Secret {}", secret.name());
            unfilled.push(secret.name());
        } else if secret.was_renewed_for(key) && secret.token().is_none() {
            unfilled.push(secret.name());
        }
    }
    Ok((!unfilled.is_empty()).then(|| {
        let cause = format!("these Secrets have no new token yet: {}", some_of(&unfilled));
        Wait::new(cause, "if this lasts, see the log of kube-controller-manager")
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_old_by_its_tokens_header_whatever_its_note_says() {
        let secret = |token: Option<String>| -> TokenSecret {
            let data = json!({"token": token.map(|token| BASE64_STANDARD.encode(token))});
            serde_json::from_value(
                json!({"metadata": {"name": "s", "annotations": {RENEWED_FOR: "new"}}, "data": data}),
            )
            .unwrap()
        };
        let part = |json: Value| BASE64_URL_SAFE_NO_PAD.encode(json.to_string());
        let token =
            |key: &str, name: &str| format!("{}.{}.", part(json!({"kid": key})), part(json!({SECRET_CLAIM: name})));
        let by = |key: &str| Some(token(key, "s"));

        assert!(secret(by("new")).was_renewed_for("new") && !secret(by("new")).is_of_another_key("new"));
        assert!(secret(by("old")).is_of_another_key("new") && !secret(by("old")).was_renewed_for("new"));
        for foreign in [None, Some("no token".into()), Some(token("old", "another"))] {
            assert!(!secret(foreign).is_of_another_key("new"));
        }
    }
}
