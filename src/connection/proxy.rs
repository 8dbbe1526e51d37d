//! Which proxy leads to the API server, by the rules that kubectl follows.

use std::net::IpAddr;

use http::Uri;
use ipnet::IpNet;

use super::variable;

pub(super) fn from_environment(server: &Uri) -> Option<String> {
    let either_case = |name: &str| variable(name).or_else(|| variable(&name.to_lowercase()));
    let no_proxy = either_case("NO_PROXY").unwrap_or_default();
    let proxy = either_case("HTTPS_PROXY").filter(|_| !is_exempt(server, &no_proxy))?;
    Some(if proxy.contains("://") {
        proxy
    } else {
        format!("http://{proxy}")
    })
}

fn is_exempt(server: &Uri, no_proxy: &str) -> bool {
    let host = server.host().unwrap_or_default().to_lowercase();
    let port = format!(":{}", server.port_u16().unwrap_or(443));
    let address_of = |host: &str| host.trim_matches(['[', ']']).parse::<IpAddr>().ok();
    let address = address_of(&host);
    let matches = |entry: &str| {
        let name = entry.strip_suffix(&port).unwrap_or(entry);
        match (address, name.trim_start_matches('*')) {
            _ if entry == "*" => true,
            (_, "") => false,
            (Some(address), _) => {
                entry
                    .parse()
                    .is_ok_and(|range: IpNet| range.contains(&address))
                    || address_of(name) == Some(address)
            }
            (None, suffix) if suffix.starts_with('.') => host.ends_with(suffix),
            (None, domain) => host == domain || host.ends_with(&format!(".{domain}")),
        }
    };
    let is_local = host == "localhost" || address.is_some_and(|address| address.is_loopback());
    is_local
        || no_proxy
            .to_lowercase()
            .split(',')
            .map(str::trim)
            .any(matches)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_is_read_as_kubectl_reads_it() {
        let (name, address) = ("https://api.example.com:6443", "https://10.0.0.1");
        for (server, no_proxy, expected) in [
            (name, "other,, Example.com,", true),
            (name, ".example.com", true),
            (name, "*.example.com:6443", true),
            (name, "<local>,*", true),
            (name, "example.com:443", false),
            (name, "ample.com,.api.example.com,", false),
            (address, "10.0.0.0/8", true),
            (address, "10.0.0.1:443", true),
            (address, "10.0.0.11,0.1", false),
            ("https://[fd00::1]:6443", "fd00::/64", true),
            ("https://127.0.0.1:6443", "", true),
        ] {
            assert_eq!(
                is_exempt(&server.parse().unwrap(), no_proxy),
                expected,
                "{no_proxy}"
            );
        }
    }
}
