//! Listening addresses, in the forms that controller-runtime's flags take.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener};
use std::str::FromStr;

use anyhow::Context;

/// Where an endpoint listens: `0`, `:port` or `host:port`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum BindAddress {
    Off,
    AllInterfaces { port: u16 },
    Host { host: String, port: u16 },
}

impl FromStr for BindAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text == "0" {
            return Ok(Self::Off);
        }
        let (host, port) = text
            .rsplit_once(':')
            .ok_or("expected :PORT, HOST:PORT, or 0 for off")?;
        let port: u16 = port
            .parse()
            .map_err(|_| format!("the port must be a number up to 65535, not {port:?}"))?;
        if host.is_empty() {
            return Ok(Self::AllInterfaces { port });
        }
        let in_name = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
        let host = match host
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']'))
        {
            Some(address) if address.parse::<Ipv6Addr>().is_ok() => address,
            None if host.chars().all(in_name) => host,
            _ => {
                return Err(format!(
                    "{host:?} is not a host name, an IPv4 address, or an IPv6 address in brackets"
                ));
            }
        };
        Ok(Self::Host {
            host: host.to_owned(),
            port,
        })
    }
}

impl BindAddress {
    /// Starts listening, unless off. `flag` is named in the error.
    pub(super) fn bind(&self, flag: &str) -> anyhow::Result<Option<TcpListener>> {
        let (listener, host, port) = match self {
            Self::Off => return Ok(None),
            Self::AllInterfaces { port } => (bind_everywhere(*port), "all interfaces", port),
            Self::Host { host, port } => (
                TcpListener::bind((host.as_str(), *port)),
                host.as_str(),
                port,
            ),
        };
        listener.map(Some).with_context(|| {
            format!(
                "cannot listen on port {port} of {host}; give {flag} another address, or 0 for off"
            )
        })
    }
}

/// The IPv6 wildcard takes IPv4 connections too, but a host may have no IPv6 at all.
fn bind_everywhere(port: u16) -> io::Result<TcpListener> {
    match TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)) {
        Err(error) if error.kind() != ErrorKind::AddrInUse => {
            TcpListener::bind((Ipv4Addr::UNSPECIFIED, port))
        }
        result => result,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<BindAddress, String> {
        text.parse()
    }

    #[test]
    fn the_forms_of_controller_runtime_are_read() {
        assert_eq!(parse("0"), Ok(BindAddress::Off));
        assert_eq!(
            parse(":8443"),
            Ok(BindAddress::AllInterfaces { port: 8443 })
        );
        for (text, host) in [
            ("localhost:80", "localhost"),
            ("127.0.0.1:80", "127.0.0.1"),
            ("[::1]:80", "::1"),
        ] {
            let host = host.to_owned();
            assert_eq!(parse(text), Ok(BindAddress::Host { host, port: 80 }));
        }
    }

    #[test]
    fn anything_else_is_refused() {
        for text in [
            "",
            "8443",
            ":",
            ":65536",
            ":https",
            "::1:80",
            "[x]:80",
            "http://localhost:80",
        ] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_taken_port_is_an_error_that_names_the_flag() {
        let taken = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = parse(&taken.local_addr().unwrap().to_string()).unwrap();
        let error = address.bind("--some-flag").unwrap_err();
        assert!(error.to_string().contains("--some-flag"), "{error}");
    }
}
