//! Logs in as the kubeconfig's user. No error quotes a token or a plugin's output.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use http::{HeaderValue, Request, Response, StatusCode, header};
use kube::{
    Client, Config,
    client::{AuthError, Body, ClientBuilder},
    config::AuthInfo,
};
use secrecy::ExposeSecret;
use tower::util::{MapRequestLayer, MapResponseLayer};

use super::{lock, tls::TlsFailure};

/// How long a token from a file is kept. The kubelet rotates one many minutes before it expires.
const REREAD_TOKEN: Duration = Duration::from_secs(10);

/// Renewing it here would spend the refresh token, and so log kubectl out.
const RENEW: &str = "the id-token of the oidc auth provider is missing or has expired; run `kubectl get --raw /api` to \
                     renew it, or use an exec plugin such as kubelogin";

pub(super) fn client(mut config: Config) -> Result<Client> {
    let token = Token::take(&mut config.auth_info)?;
    let user = config.auth_info.clone();
    let builder = ClientBuilder::try_from(config).map_err(|error| explained(&error, &user))?;
    let Some(token) = token.map(|token| Arc::new(Mutex::new(token))) else { return Ok(builder.build()) };
    let sent = token.clone();
    let log_in = MapRequestLayer::new(move |mut request: Request<Body>| {
        request.headers_mut().insert(header::AUTHORIZATION, lock(&sent).header());
        request
    });
    let notice_refusal = MapResponseLayer::new(move |response: Response<_>| {
        if response.status() == StatusCode::UNAUTHORIZED {
            lock(&token).reread_at = Instant::now();
        }
        response
    });
    Ok(builder.with_layer(&log_in).with_layer(&notice_refusal).build())
}

/// What to tell this user on a 401, where there is more to say than the server does.
pub(super) fn likely_refusal(user: &AuthInfo) -> Option<&'static str> {
    user.auth_provider.as_ref().filter(|provider| provider.name == "oidc").map(|_| RENEW)
}

/// A bearer token. We send it ourselves, because kube keeps the line end after one, and then fails or panics.
struct Token {
    header: HeaderValue,
    file: Option<PathBuf>,
    reread_at: Instant,
}

impl Token {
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
        Ok(Some(Self { header, file: file.map(Into::into), reread_at: Instant::now() + REREAD_TOKEN }))
    }

    /// The file is rotated while we run. While it cannot be read, the last token stands.
    fn header(&mut self) -> HeaderValue {
        if let Some(file) = self.file.as_ref().filter(|_| self.reread_at <= Instant::now()) {
            self.reread_at = Instant::now() + REREAD_TOKEN;
            if let Some(header) = std::fs::read_to_string(file).ok().and_then(|token| bearer(&token).ok()) {
                self.header = header;
            }
        }
        self.header.clone()
    }
}

fn bearer(token: &str) -> Result<HeaderValue> {
    let header = Some(token.trim()).filter(|token| !token.is_empty()).map(|token| format!("Bearer {token}"));
    let mut header: HeaderValue =
        header.and_then(|header| header.parse().ok()).context("it is not one line of text; save the token alone")?;
    header.set_sensitive(true);
    Ok(header)
}

fn explained(error: &kube::Error, user: &AuthInfo) -> anyhow::Error {
    let plugin = user.exec.as_ref().and_then(|exec| exec.command.as_deref()).unwrap_or_default();
    let cause = match error {
        kube::Error::ProxyProtocolUnsupported { .. } | kube::Error::ProxyProtocolDisabled { .. } => {
            return anyhow!(
                "cannot use the proxy in proxy-url or HTTPS_PROXY; start it with http://, https:// or socks5://"
            );
        }
        kube::Error::Auth(_) if likely_refusal(user).is_some() => RENEW.into(),
        kube::Error::Auth(AuthError::AuthExecStart(error)) => {
            format!("cannot start the plugin {plugin}: {error}; install it, or correct exec.command")
        }
        kube::Error::Auth(AuthError::AuthExecRun { cmd, out }) => {
            let said = String::from_utf8_lossy(&out.stderr);
            format!("the plugin {cmd} ended with {}; run it yourself to see why. {}", out.status, said.trim())
        }
        kube::Error::Auth(AuthError::AuthExecParse(_)) => {
            format!("the plugin {plugin} printed no ExecCredential; check exec.args")
        }
        error => {
            TlsFailure::within(error).map_or_else(|| format!("{error}; check its user entry"), |tls| tls.to_string())
        }
    };
    anyhow!("cannot use the kubeconfig's credentials: {}", cause.trim_end())
}
