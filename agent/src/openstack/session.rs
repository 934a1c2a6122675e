//! Calls to a cloud's services under a token that is got when first needed, renewed before it
//! expires, and replaced once if a service rejects it.

use std::sync::Arc;

use reqwest::{Method, RequestBuilder, Response, StatusCode};
use tokio::sync::Mutex;
use tokio::time::Instant;
use url::Url;

use super::keystone::{self, Outcome, Token};
use super::refusals::{self, Gate, Refusals};
use super::{Credentials, Service};
use crate::base::Result;
use crate::net::{self, Http, Payload, Policy};

#[derive(Clone)]
pub struct Session(Arc<Shared>);

struct Shared {
    credentials: Credentials,
    http: Http,
    token: Mutex<Option<Arc<Token>>>,
    gate: Gate,
}

impl Session {
    /// Trusts the credentials' CAs beside the policy's. Makes no request.
    pub fn new(credentials: Credentials, policy: &Policy) -> Result<Self> {
        let mut policy = policy.clone();
        policy.certificates.extend(credentials.certificates());
        let (http, gate) = (Http::new(&policy)?, refusals::gate_for(&credentials));
        Ok(Self(Arc::new(Shared { credentials, http, token: Mutex::default(), gate })))
    }

    pub fn credentials(&self) -> &Credentials {
        &self.0.credentials
    }

    /// The client that trusts this cloud, for requests without a token.
    pub fn http(&self) -> &Http {
        &self.0.http
    }

    /// The id of the project signed in to.
    pub async fn project(&self) -> Result<String> {
        Ok(self.token(None).await?.project.clone())
    }

    /// The configured region, or else the one that Nova is in. A cloud may have none.
    pub async fn region(&self) -> Result<Option<String>> {
        let Credentials { region, interface, .. } = self.credentials();
        if region.is_some() {
            return Ok(region.clone());
        }
        Ok(self.token(None).await?.catalog.find(Service::Compute, interface, None)?.region().map(String::from))
    }

    /// The service's address, with `path` below it.
    pub async fn url(&self, service: Service, path: &str) -> Result<Url> {
        let Credentials { region, interface, .. } = self.credentials();
        let token = self.token(None).await?;
        let base = token.catalog.find(service, interface, region.as_deref())?.url(service, &token.project)?;
        Ok(net::below(&base, path))
    }

    /// Sends a request that `shape` completes, trying briefly again while the service is busy.
    /// `url` comes from [`Self::url`]. Any other status but 401 is the caller's to judge.
    pub async fn call(
        &self,
        method: Method,
        url: &Url,
        shape: impl Fn(RequestBuilder) -> RequestBuilder,
        payload: Option<&Payload>,
    ) -> Result<Response> {
        let http = self.http();
        let send = async |token: &Token| {
            let request = || shape(http.request(method.clone(), url.clone())).header("x-auth-token", &token.header);
            http.send_briefly(request, payload).await
        };
        let token = self.token(None).await?;
        let response = send(&token).await?;
        if response.status() != StatusCode::UNAUTHORIZED {
            return Ok(response);
        }
        let response = send(&*self.token(Some(&token)).await?).await?;
        if response.status() != StatusCode::UNAUTHORIZED {
            return Ok(response);
        }
        Err(Http::status_error(response)
            .await
            .context("a token just issued was rejected")
            .fix("check the application credential's access rules, and that the service itself can reach Keystone"))
    }

    async fn token(&self, rejected: Option<&Arc<Token>>) -> Result<Arc<Token>> {
        let mut held = self.0.token.lock().await;
        held.take_if(|token| token.has_expired() || rejected.is_some_and(|rejected| Arc::ptr_eq(token, rejected)));
        if let Some(token) = held.as_ref().filter(|token| !token.is_due()) {
            return Ok(token.clone());
        }
        match self.sign_in().await {
            Ok(token) => Ok(held.insert(Arc::new(token)).clone()),
            // Renewing early leaves time to ride out a Keystone that is away.
            Err(error) => held.clone().ok_or(error),
        }
    }

    async fn sign_in(&self) -> Result<Token> {
        let Shared { credentials, http, gate, .. } = &*self.0;
        let mut refusals = gate.lock().await;
        refusals.admit(credentials, Instant::now())?;
        match keystone::sign_in(http, credentials).await? {
            Outcome::Accepted(token) => {
                *refusals = Refusals::default();
                Ok(token)
            }
            Outcome::Refused(reason) => Err(refusals.note(credentials, reason, Instant::now())),
        }
    }
}
