//! Which proxy, if any, the environment names for a URL.

use std::net::IpAddr;

use hyper_util::client::proxy::matcher::Matcher;
use reqwest::Url;

/// The proxy is read from `HTTP_PROXY`, `HTTPS_PROXY` and `NO_PROXY`, in either letter case. A
/// loopback address never has one.
pub fn for_url(url: &Url) -> Option<String> {
    if is_loopback(url) {
        return None;
    }
    let proxy = variable(if url.scheme() == "https" { "HTTPS_PROXY" } else { "HTTP_PROXY" })?;
    let matcher = Matcher::builder().all(&proxy).no(variable("NO_PROXY").unwrap_or_default());
    matcher.build().intercept(&url.as_str().parse().ok()?).map(|_| proxy)
}

fn variable(name: &str) -> Option<String> {
    let set = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    set(name).or_else(|| set(&name.to_lowercase()))
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_is_known_in_every_spelling() {
        let loopback = |host: &str| is_loopback(&format!("http://{host}:1").parse().unwrap());
        assert!(["LocalHost", "127.0.0.1", "127.9.9.9", "[::1]"].into_iter().all(loopback));
        assert!(!["localhost.example", "192.0.2.1"].into_iter().any(loopback));
    }
}
