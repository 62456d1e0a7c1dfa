//! Logs in as the kubeconfig's user. No error quotes a token or a plugin's output.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::*;
use http::{HeaderValue, Request, Response, StatusCode, header};
use jiff::Timestamp;
use kube::{
    Client, Config,
    client::{Body, ClientBuilder},
    config::{AuthInfo, ExecConfig},
};
use secrecy::ExposeSecret;
use tower::util::{MapRequestLayer, MapResponseLayer};

use super::plugin;
use crate::api::{TlsFailure, lock};

/// How long a token from a file is kept. The kubelet rotates one many minutes before it expires.
const REREAD_TOKEN: Duration = Duration::from_secs(10);
/// The least time between two runs of a plugin, and how long before its token expires it is run again.
const PLUGIN_PAUSE: Duration = Duration::from_secs(10);

/// Renewing the id-token here would spend the refresh token, and so log kubectl out.
const RENEW: &str = "the id-token of the oidc auth provider is missing or has expired; run `kubectl get --raw /api` to \
                     renew it, or use an exec plugin such as kubelogin";

/// Gives the client, and the ServiceAccount that it logs in as, if it is one.
pub(super) fn client(mut config: Config) -> Result<(Client, Option<String>)> {
    let token = match Token::take(&mut config.auth_info)? {
        Some(token) => Some(token),
        None => Token::from_plugin(&mut config.auth_info).map_err(|error| unusable(&format!("{error:#}")))?,
    };
    config.auth_info.exec = None;
    let account = config.auth_info.impersonate.clone().or_else(|| token.as_ref()?.subject());
    let account = account.filter(|name| name.starts_with("system:serviceaccount:"));
    let user = config.auth_info.clone();
    let builder = ClientBuilder::try_from(config).map_err(|error| explained(&error, &user))?;
    let Some(token) = token.map(|token| Arc::new(Mutex::new(token))) else { return Ok((builder.build(), account)) };
    let sent = token.clone();
    let log_in = MapRequestLayer::new(move |mut request: Request<Body>| {
        request.headers_mut().insert(header::AUTHORIZATION, lock(&sent).header());
        request
    });
    let notice_refusal = MapResponseLayer::new(move |response: Response<_>| {
        if response.status() == StatusCode::UNAUTHORIZED {
            lock(&token).is_refused = true;
        }
        response
    });
    Ok((builder.with_layer(&log_in).with_layer(&notice_refusal).build(), account))
}

/// What to tell this user on a 401, where there is more to say than the server does.
pub(super) fn likely_refusal(user: &AuthInfo) -> Option<&'static str> {
    user.auth_provider.as_ref().filter(|provider| provider.name == "oidc").map(|_| RENEW)
}

/// A bearer token. We send it ourselves, because kube keeps the line end after one, and then fails or panics.
struct Token {
    header: HeaderValue,
    origin: Origin,
    /// When its origin was last asked for it.
    fetched: Instant,
    is_refused: bool,
}

enum Origin {
    Kubeconfig,
    File(PathBuf),
    Plugin { plugin: Box<ExecConfig>, expires: Option<Timestamp> },
}

impl Token {
    fn new(header: HeaderValue, origin: Origin) -> Self {
        Self { header, origin, fetched: Instant::now(), is_refused: false }
    }

    /// Takes the token out of the user's entry. As for kubectl, a token file wins over an inline token.
    fn take(user: &mut AuthInfo) -> Result<Option<Self>> {
        let (file, inline) = (user.token_file.take().filter(|path| !path.is_empty()), user.token.take());
        let inline = inline.as_ref().map(|token| token.expose_secret()).filter(|token| !token.is_empty());
        let header = match (file.as_ref().map(std::fs::read_to_string), inline) {
            (Some(Ok(token)), _) => bearer(&token),
            (_, Some(token)) => bearer(token),
            (Some(Err(error)), None) => Err(error.into()),
            (None, None) => return Ok(None),
        };
        let place = file.as_deref().unwrap_or("the kubeconfig");
        let header = header.with_context(|| format!("cannot use the token in {place}"))?;
        Ok(Some(Self::new(header, file.map_or(Origin::Kubeconfig, |file| Origin::File(file.into())))))
    }

    /// Runs the user's plugin, if there is one. A certificate that it gives goes into the user's entry.
    fn from_plugin(user: &mut AuthInfo) -> Result<Option<Self>> {
        let Some(plugin) = user.exec.take() else { return Ok(None) };
        let credential = plugin::run(&plugin)?;
        if let Some((certificate, key)) = credential.client_certificate_data.zip(credential.client_key_data) {
            user.client_certificate_data = Some(BASE64_STANDARD.encode(certificate));
            user.client_key_data = Some(BASE64_STANDARD.encode(key).into());
        }
        let Some(token) = credential.token.filter(|token| !token.is_empty()) else { return Ok(None) };
        let origin = Origin::Plugin { plugin: plugin.into(), expires: credential.expiration_timestamp };
        Ok(Some(Self::new(bearer(&token).context("cannot use the plugin's token")?, origin)))
    }

    /// Tokens are rotated while we run. While no new one can be had, the last one stands.
    fn header(&mut self) -> HeaderValue {
        let age = self.fetched.elapsed();
        let is_ending = |expires: Timestamp| expires <= Timestamp::now() + PLUGIN_PAUSE;
        let token = match &mut self.origin {
            Origin::File(file) if self.is_refused || age >= REREAD_TOKEN => std::fs::read_to_string(file).ok(),
            Origin::Plugin { plugin, expires }
                if age >= PLUGIN_PAUSE && (self.is_refused || expires.is_some_and(is_ending)) =>
            {
                plugin::run(plugin).ok().and_then(|credential| {
                    *expires = credential.expiration_timestamp;
                    credential.token
                })
            }
            _ => return self.header.clone(),
        };
        (self.fetched, self.is_refused) = (Instant::now(), false);
        if let Some(header) = token.and_then(|token| bearer(&token).ok()) {
            self.header = header;
        }
        self.header.clone()
    }

    /// Whom the token is for, if it is a JWT.
    fn subject(&self) -> Option<String> {
        let claims = BASE64_URL_SAFE_NO_PAD.decode(self.header.to_str().ok()?.split('.').nth(1)?).ok()?;
        Some(serde_json::from_slice::<serde_json::Value>(&claims).ok()?["sub"].as_str()?.into())
    }
}

fn bearer(token: &str) -> Result<HeaderValue> {
    const NOT_A_TOKEN: &str = "it is not one line of text; save the token alone";
    ensure!(!token.trim().is_empty(), NOT_A_TOKEN);
    let mut header: HeaderValue = format!("Bearer {}", token.trim()).parse().ok().context(NOT_A_TOKEN)?;
    header.set_sensitive(true);
    Ok(header)
}

fn explained(error: &kube::Error, user: &AuthInfo) -> anyhow::Error {
    let cause = match error {
        kube::Error::ProxyProtocolUnsupported { .. } | kube::Error::ProxyProtocolDisabled { .. } => {
            return anyhow!(
                "cannot use the proxy in proxy-url or HTTPS_PROXY; start it with http://, https:// or socks5://"
            );
        }
        kube::Error::Auth(_) if likely_refusal(user).is_some() => RENEW.into(),
        error => {
            TlsFailure::within(error).map_or_else(|| format!("{error}; check its user entry"), |tls| tls.to_string())
        }
    };
    unusable(&cause)
}

fn unusable(cause: &str) -> anyhow::Error {
    anyhow!("cannot use the kubeconfig's credentials: {}", cause.trim_end())
}
