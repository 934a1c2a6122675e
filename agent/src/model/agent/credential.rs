//! Who may call the agent's API.
//!
//! People's certificates are signed with the key that signs revisions, which is on no node. Masters sign their own with
//! gossip's authority. Every revision has both public keys, so a running cluster needs no new secret. The cluster's CA
//! will not do, since the controller manager signs requests with it.

use std::fmt;
use std::net::IpAddr;
use std::path::Path;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::base::{Error, Result, Secret, text, timestamp_of};
use crate::model::spec::check_person;
use crate::model::state::{ClusterSecrets, ControlPlaneKeys, Revision};
use crate::platform::net::split_certificates;
use crate::platform::pki::{Authority, CaName, Issued, Profile, Validity};

/// In every master's certificate, whatever its address.
pub const SERVER_NAME: &str = "keelson";
const OPERATORS: &str = "keelson operators";
const MASTERS: &str = "keelson masters";
/// In a ticket, where a credential has its role. It is no [`Role`], so a ticket makes nobody a [`Caller`].
const PEER: &str = "peer";
/// For so long a machine that has just been retired can still fetch from workers.
const TICKET_LIFETIME: Duration = Duration::from_mins(5);
const SIZE_LIMIT: usize = 64 << 10;
const NOTICE: Duration = Duration::from_hours(7 * 24);
const CLUSTER_LINE: &str = "# cluster: ";
const MASTERS_LINE: &str = "# masters: ";
const REISSUE: &str = "ask for a new one from `keelson credential`";

/// Each may do all that the one before it may.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Read,
    Admin,
    /// May call in another's name.
    Master,
}

impl Role {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Admin => "admin",
            Self::Master => "master",
        }
    }
}

impl FromStr for Role {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let found = [Self::Read, Self::Admin, Self::Master].into_iter().find(|role| role.as_str() == text);
        found.ok_or_else(|| Error::permanent("the certificate has no role that this node knows").fix(REISSUE))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Caller {
    pub name: String,
    pub role: Role,
}

impl Caller {
    /// Whoever has cluster.secrets can take any name, so the logs say where this one came from.
    pub fn holder() -> Self {
        let user = std::env::var("USER").ok().filter(|user| check_person(user).is_ok());
        Self { name: format!("{} with cluster.secrets", user.as_deref().unwrap_or("somebody")), role: Role::Admin }
    }

    /// Of a certificate that has been verified.
    pub fn of(certificate: &[u8]) -> Result<Self> {
        let (_, certificate) = x509_parser::parse_x509_certificate(certificate)
            .map_err(|_| Error::permanent("the certificate cannot be read"))?;
        let subject = certificate.subject();
        let [name, role] = [subject.iter_common_name().next(), subject.iter_organization().next()]
            .map(|part| part.and_then(|part| part.as_str().ok()).unwrap_or_default());
        Ok(Self { name: text::printable(name), role: role.parse()? })
    }

    fn profile(&self) -> Profile {
        Profile::client(CaName::Cluster, &self.name, Some(self.role.as_str()))
    }
}

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.name, self.role.as_str())
    }
}

/// All that it takes to call a cluster's masters.
pub struct Credential {
    pub cluster: String,
    /// Each as HOST:PORT.
    pub masters: Vec<String>,
    pub own: Issued,
    /// What the masters' certificates are checked against.
    pub cas: Vec<String>,
}

impl Credential {
    /// With no address of a master yet.
    pub fn issue(secrets: &ClusterSecrets, caller: &Caller, lifetime: Duration) -> Result<Self> {
        let signer = secrets.signers.iter().find_map(|signer| signer.private.as_ref());
        let own = authority(OPERATORS, signer)?.issue(&caller.profile(), lifetime, &[])?;
        Self::new(&secrets.cluster, own, &secrets.control_plane)
    }

    /// Its key must stay in memory.
    pub fn of_master(cluster: &str, keys: &ControlPlaneKeys, node: &str) -> Result<Self> {
        let profile = Caller { name: node.into(), role: Role::Master }.profile();
        Self::new(
            cluster,
            authority(MASTERS, keys.gossip_authorities.first())?.issue(&profile, Duration::MAX, &[])?,
            keys,
        )
    }

    fn new(cluster: &str, own: Issued, keys: &ControlPlaneKeys) -> Result<Self> {
        let cas = keys.gossip_authorities.iter().map(|key| Ok(authority(MASTERS, Some(key))?.certificate));
        Ok(Self { cluster: cluster.into(), masters: Vec::new(), own, cas: cas.collect::<Result<_>>()? })
    }

    /// PEM with comments, so that curl and Prometheus take the one file as certificate, key and CA.
    pub fn to_text(&self) -> Secret {
        let Self { cluster, masters, own, cas } = self;
        Secret::new(format!(
            "# A credential for keelson. Keep it secret.\n{CLUSTER_LINE}{cluster}\n{MASTERS_LINE}{}\n{}{}{}",
            masters.join(" "),
            own.certificate,
            own.key.expose(),
            cas.concat()
        ))
    }

    pub fn load(path: &Path) -> Result<Self> {
        let credential = Self::parse(&Secret::new(text::read(path, SIZE_LIMIT)?)).ok_or_else(|| {
            Error::invalid(format!("{} is not a whole credential", path.display()))
                .fix("name a file with all that `keelson credential` printed")
        })?;
        let Some(end) = credential.end() else { return Ok(credential) };
        let (name, at) = (path.display(), timestamp_of(end));
        match end.duration_since(SystemTime::now()) {
            Err(_) => return Err(Error::permanent(format!("the credential {name} expired at {at}")).fix(REISSUE)),
            Ok(left)
                if left < NOTICE
                    && Validity::of(&credential.own.certificate)
                        .is_some_and(|it| it.is_ageing(SystemTime::now().into())) =>
            {
                tracing::warn!("the credential {name} expires at {at}; {REISSUE}");
            }
            Ok(_) => {}
        }
        Ok(credential)
    }

    pub fn end(&self) -> Option<SystemTime> {
        Validity::of(&self.own.certificate).map(|validity| validity.end.into())
    }

    fn parse(text: &Secret) -> Option<Self> {
        let lines = || text.expose().lines().map(str::trim);
        let after = |start: &str| lines().find_map(|line| line.strip_prefix(start.trim_end())).map(str::trim);
        let key = Secret::new(lines().flat_map(|line| [line, "\n"]).collect::<String>());
        PrivateKeyDer::from_pem_slice(key.expose().as_bytes()).ok()?;
        let certificates = split_certificates(key.expose().as_bytes()).ok()?;
        let (certificate, cas) = certificates.split_first().filter(|(_, cas)| !cas.is_empty())?;
        Some(Self {
            cluster: after(CLUSTER_LINE)?.into(),
            masters: after(MASTERS_LINE).unwrap_or_default().split_whitespace().map(String::from).collect(),
            own: Issued { certificate: certificate.clone(), key },
            cas: cas.to_vec(),
        })
    }
}

/// Its key must stay in memory.
pub fn masters_server(keys: &ControlPlaneKeys) -> Result<Issued> {
    let profile = Profile::server(CaName::Cluster, SERVER_NAME, [SERVER_NAME.to_owned()]);
    authority(MASTERS, keys.gossip_authorities.first())?.issue(&profile, Duration::MAX, &[])
}

/// A master's word to workers that they may send assets to whoever holds it.
pub fn peers_ticket(keys: &ControlPlaneKeys, holder: IpAddr) -> Result<Issued> {
    let profile = Profile::client(CaName::Cluster, &holder.to_string(), Some(PEER));
    authority(MASTERS, keys.gossip_authorities.first())?.issue(&profile, TICKET_LIFETIME, &[])
}

/// Whoever has signed it.
pub fn is_peers_ticket(certificate: &[u8]) -> bool {
    x509_parser::parse_x509_certificate(certificate).is_ok_and(|(_, certificate)| {
        certificate.subject().iter_organization().next().and_then(|part| part.as_str().ok()) == Some(PEER)
    })
}

pub fn operators_anchors(revision: &Revision) -> Result<Vec<String>> {
    anchors(OPERATORS, &revision.signers)
}

pub fn masters_anchors(revision: &Revision) -> Result<Vec<String>> {
    anchors(MASTERS, &revision.gossip_authorities)
}

fn anchors(name: &str, keys: &[String]) -> Result<Vec<String>> {
    keys.iter().map(|key| Authority::ed25519_anchor(name, &BASE64_STANDARD.decode(key).unwrap_or_default())).collect()
}

fn authority(name: &str, key: Option<&Secret>) -> Result<Authority> {
    let seed = key.and_then(|key| BASE64_STANDARD.decode(key.expose()).ok()).map(Zeroizing::new);
    let missing =
        || Error::invalid(format!("the cluster's secrets hold no key for {name}")).fix("restore cluster.secrets");
    Authority::of_ed25519(name, &seed.ok_or_else(missing)?)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use rustls::pki_types::{CertificateDer, UnixTime};

    use super::*;
    use crate::platform::pki::tls;

    const HOUR: Duration = Duration::from_secs(3600);

    fn alice(secrets: &ClusterSecrets) -> Credential {
        Credential::issue(secrets, &Caller { name: "alice".into(), role: Role::Read }, HOUR).unwrap()
    }

    #[test]
    fn the_public_signing_key_verifies_the_credentials_of_its_own_cluster_alone() {
        let [own, other] = ["own", "other"].map(|name| ClusterSecrets::generate(name).unwrap().0);
        let verifier = tls::client_verifier(&anchors(OPERATORS, &own.signer_keys()).unwrap()).unwrap();
        let caller = |issued: Issued| {
            let certificate = CertificateDer::from_pem_slice(issued.certificate.as_bytes()).unwrap();
            verifier.verify_client_cert(&certificate, &[], UnixTime::now()).ok()?;
            Some(Caller::of(&certificate).unwrap().to_string())
        };
        assert_eq!(caller(alice(&own).own).as_deref(), Some("alice (read)"));
        assert_eq!(caller(alice(&other).own), None);
        assert_eq!(caller(own.control_plane.master_certificate("alice").unwrap()), None);
        assert_eq!(caller(Credential::of_master("own", &own.control_plane, "alice").unwrap().own), None);
    }

    #[test]
    fn a_ticket_is_no_credential_and_a_credential_no_ticket() {
        let secrets = ClusterSecrets::generate("own").unwrap().0;
        let ticket = peers_ticket(&secrets.control_plane, [10, 0, 0, 1].into()).unwrap();
        let [ticket, credential] =
            [ticket, alice(&secrets).own].map(|it| CertificateDer::from_pem_slice(it.certificate.as_bytes()).unwrap());
        assert!(is_peers_ticket(&ticket) && Caller::of(&ticket).is_err());
        assert!(!is_peers_ticket(&credential));
    }

    #[test]
    fn a_credential_reads_the_same_when_it_is_indented_and_not_at_all_when_it_is_cut() {
        let masters = vec!["10.0.0.1:3991".to_owned(), "[fd00::1]:3991".into()];
        let written = Credential { masters: masters.clone(), ..alice(&ClusterSecrets::generate("own").unwrap().0) };
        let text = written.to_text().expose().to_owned();
        let read = Credential::parse(&Secret::new(text.replace('\n', " \n  "))).unwrap();
        assert_eq!((read.cluster.as_str(), &read.masters, &read.cas), ("own", &masters, &written.cas));
        tls::client_builder_for(SERVER_NAME, &read.cas, &read.own).map(drop).unwrap();

        proptest!(|(cut in 0..text.rfind("END").unwrap())| prop_assert!(Credential::parse(&Secret::new(&text[..cut])).is_none()));
    }
}
