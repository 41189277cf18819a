//! The Hub's HTTP interface.

use std::io::Read;
use std::sync::Arc;

use frit::{Error, ErrorKind, Result};
use ureq::http::{HeaderMap, HeaderValue, Method, Request, Response, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use super::{Settings, is_plain_name};

const MAX_REDIRECTS: usize = 10;

/// What the Hub says about a file.
pub struct Listing {
    /// Names the contents, and is usually their hash.
    pub etag: String,
    pub size: u64,
}

/// Makes requests about one model.
pub struct Client {
    agent: Agent,
    endpoint: String,
    origin: String,
    model: String,
    authorization: Option<HeaderValue>,
}

impl Client {
    pub fn new(model: &str, settings: &Settings) -> Result<Self> {
        let endpoint = settings.endpoint.clone();
        let origin = origin(&endpoint)
            .ok_or_else(|| Error::msg(format!("HF_ENDPOINT must be an http or https address, not `{endpoint}`")))?;
        let authorization = (settings.token.as_ref())
            .map(|token| HeaderValue::try_from(format!("Bearer {token}")))
            .transpose()
            .map_err(|_| Error::msg("the Hugging Face token has characters that no token has"))?;
        #[allow(deprecated, reason = "it lacks post-quantum key exchange, but the alternative is a large C build")]
        let cryptography = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(cryptography)
            .build();
        let timeout = Some(settings.timeout);
        let config = Agent::config_builder()
            .tls_config(tls)
            .user_agent(concat!("frit/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_resolve(timeout)
            .timeout_connect(timeout)
            .timeout_recv_response(timeout)
            .timeout_per_read(timeout)
            .timeout_per_write(timeout);
        Ok(Self { agent: config.build().new_agent(), endpoint, origin, model: model.into(), authorization })
    }

    /// The commit at the head of the main branch, which comes with the answer about any file.
    pub fn latest_commit(&self) -> Result<String> {
        let response = self.request(Method::HEAD, "main", "config.json")?;
        if response.status() != 404 || header(response.headers(), "x-error-code") != Some("EntryNotFound") {
            self.check(&response)?;
        }
        self.plain_name("commit", header(response.headers(), "x-repo-commit"))
    }

    /// `None` if the commit has no such file.
    pub fn listing(&self, commit: &str, file: &str) -> Result<Option<Listing>> {
        let response = self.request(Method::HEAD, commit, file)?;
        if response.status() == 404 {
            return Ok(None);
        }
        self.check(&response)?;
        let either = |first, second| header(response.headers(), first).or_else(|| header(response.headers(), second));
        let etag = either("x-linked-etag", "etag").map(|etag| etag.trim_start_matches("W/").trim_matches('"'));
        let size = either("x-linked-size", "content-length").and_then(|size| size.parse().ok());
        Ok(Some(Listing { etag: self.plain_name("etag", etag)?, size: size.ok_or_else(|| self.not_a_hub("size"))? }))
    }

    pub fn contents(&self, commit: &str, file: &str) -> Result<impl Read + use<>> {
        let response = self.request(Method::GET, commit, file)?;
        self.check(&response)?;
        Ok(response.into_body().into_reader())
    }

    /// Redirects are followed here, because the Hub's own headers come with them and its token must not.
    fn request(&self, method: Method, revision: &str, file: &str) -> Result<Response<Body>> {
        let mut address = format!("{}/{}/resolve/{revision}/{file}", self.endpoint, self.model);
        let mut hub_headers = HeaderMap::new();
        for _ in 0..=MAX_REDIRECTS {
            let mut response = self.send(&method, &address)?;
            for name in ["x-repo-commit", "x-linked-etag", "x-linked-size"] {
                if let Some(value) = response.headers().get(name) {
                    hub_headers.entry(name).or_insert_with(|| value.clone());
                }
            }
            // A large file lives on a storage host, which has nothing to add to the Hub's description of it.
            let is_described = method == Method::HEAD && hub_headers.len() == 3;
            if !response.status().is_redirection() || is_described {
                response.headers_mut().extend(hub_headers);
                return Ok(response);
            }
            address = header(response.headers(), "location")
                .and_then(|location| follow(&address, location))
                .ok_or_else(|| self.not_a_hub("address to go on to"))?;
        }
        Err(Error::msg(format!("{} redirects without end", self.origin)))
    }

    fn send(&self, method: &Method, address: &str) -> Result<Response<Body>> {
        let origin = origin(address).ok_or_else(|| self.not_a_hub("address to go on to"))?;
        let mut request = Request::builder().method(method).uri(address).header("accept-encoding", "identity");
        if let Some(authorization) = self.authorization.as_ref().filter(|_| origin == self.origin) {
            request = request.header("authorization", authorization);
        }
        self.agent.run(request.body(()).map_err(Error::msg)?).map_err(|error| {
            Error::new(
                ErrorKind::Io,
                match error {
                    ureq::Error::Timeout(_) => format!("{origin} did not answer in time; check the network"),
                    ureq::Error::Io(error) => format!("cannot reach {origin}: {error}; check the network"),
                    error => format!("cannot reach {origin}: {error}"),
                },
            )
        })
    }

    fn check(&self, response: &Response<Body>) -> Result<()> {
        let Self { endpoint, model, .. } = self;
        Err(Error::msg(match (response.status().as_u16(), header(response.headers(), "x-error-code")) {
            (200..=399, _) => return Ok(()),
            (_, Some("GatedRepo")) => {
                format!("it is gated: accept its terms at {endpoint}/{model}, and set HF_TOKEN to a token of yours")
            }
            (status @ (401 | 403 | 404), _) => {
                format!("it is not on {endpoint}, or it is private and needs a valid HF_TOKEN (HTTP {status})")
            }
            _ => format!("{endpoint} answered {}; try again later", response.status()),
        }))
    }

    /// What the server says ends up in paths, so it is held to names that stay inside their folder.
    fn plain_name(&self, what: &str, name: Option<&str>) -> Result<String> {
        name.filter(|name| is_plain_name(name)).map(String::from).ok_or_else(|| self.not_a_hub(what))
    }

    fn not_a_hub(&self, what: &str) -> Error {
        Error::msg(format!("{} gave no valid {what}; check HF_ENDPOINT and any proxy", self.endpoint))
    }
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// The scheme, host and port of a web address.
fn origin(address: &str) -> Option<String> {
    let uri: Uri = address.parse().ok()?;
    let scheme = uri.scheme_str().filter(|scheme| ["http", "https"].contains(scheme))?;
    Some(format!("{scheme}://{}", uri.authority()?))
}

/// Where a redirect from `address` to `location` leads.
fn follow(address: &str, location: &str) -> Option<String> {
    Some(if origin(location).is_some() {
        location.into()
    } else if location.starts_with("//") {
        format!("{}:{location}", address.split_once(':')?.0)
    } else if location.starts_with('/') {
        format!("{}{location}", origin(address)?)
    } else {
        format!("{}/{location}", address.split('?').next()?.rsplit_once('/')?.0)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn redirects_are_resolved_against_the_address() {
        for (location, expected) in [
            ("http://other.test/x?y=/z", "http://other.test/x?y=/z"),
            ("//other.test/x", "https://other.test/x"),
            ("/x?y", "https://hub.test:8/x?y"),
            ("x", "https://hub.test:8/a/x"),
        ] {
            assert_eq!(follow("https://hub.test:8/a/b?c=/d", location).unwrap(), expected);
        }
    }

    #[test]
    fn scheme_host_and_port_all_count_for_the_origin() {
        let hub = origin("https://hub.test");
        assert_eq!(origin("https://hub.test/a?b"), hub);
        for other in ["http://hub.test/", "https://hub.test:8/", "https://hub.test.other.test/", "hub.test"] {
            assert_ne!(origin(other), hub, "{other}");
        }
    }
}
