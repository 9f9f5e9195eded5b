//! Reads a connection URL. No error here quotes it, since it may hold a password.

use std::net::IpAddr;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, TargetSessionAttrs};

use crate::error::{Result, describe, invalid};

/// Parameters that tune other clients, and that hosts put in the URLs that they hand out. None of
/// them makes a connection safer, or changes what it leads to.
const IGNORED: [&str; 16] = [
    "connection_limit",
    "default_query_exec_mode",
    "fallback_application_name",
    "gssdelegation",
    "gsslib",
    "krbsrvname",
    "pgbouncer",
    "pool_max_conns",
    "pool_timeout",
    "prepareThreshold",
    "socket_timeout",
    "sslcompression",
    "sslsni",
    "statement_cache_size",
    "supa",
    "uselibpqcompat",
];

/// A URL, with the parameters that the driver does not read as libpq does taken out of it.
pub(crate) struct Url {
    pub(crate) config: Config,
    pub(crate) sslmode: Option<String>,
    /// Whether it has `ssl=true`, which asks for TLS and names no mode.
    pub(crate) asks_for_tls: bool,
    pub(crate) sslrootcert: Option<String>,
    pub(crate) schema: Option<String>,
}

impl Url {
    pub(crate) fn parse(url: &str) -> Result<Self> {
        // A URL that was read from a file or a secret often ends with a line break.
        let url = url.trim();
        let Some(("postgres" | "postgresql", rest)) = url.split_once("://") else {
            return Err(invalid("the URL must start with postgres:// or postgresql://"));
        };
        // Otherwise a part of the password could be taken for the host, and shown in an error.
        if rest.rsplit_once('@').is_some_and(|(login, _)| login.contains(['@', '?'])) {
            return Err(invalid("the URL has an @ or ? in a value: write them as %40 and %3F"));
        }
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        let (mut sslmode, mut sslrootcert, mut schema) = (None, None, None);
        let (mut asks_for_tls, mut target, mut others) = (false, None, Vec::new());
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
            let (name, encoded) = parameter.split_once('=').unwrap_or(("", ""));
            match (&*decode(name), &*decode(encoded)) {
                ("sslmode", mode) => sslmode = Some(mode.to_owned()),
                ("ssl", "true") => asks_for_tls = true,
                ("sslrootcert", path) => sslrootcert = Some(path.to_owned()),
                ("schema", name) => schema = Some(name.to_owned()),
                ("target_session_attrs", "primary") => target = Some(TargetSessionAttrs::ReadWrite),
                ("target_session_attrs", "standby") => target = Some(TargetSessionAttrs::ReadOnly),
                ("keepalives_count", _) => others.push(format!("keepalives_retries={encoded}")),
                // The driver never tries GSSAPI, and always asks for UTF-8.
                ("gssencmode", "disable" | "prefer") | ("client_encoding", _) => {}
                ("gssencmode", _) => {
                    return Err(invalid("GSSAPI encryption is not supported: use sslmode"));
                }
                (name, _) if IGNORED.contains(&name) => {}
                _ => others.push(parameter.to_owned()),
            }
        }
        let mut config: Config = format!("{base}?{}", others.join("&"))
            .parse()
            .map_err(|error| invalid(format!("the URL cannot be used: {}", describe(&error))))?;
        // A store has to write, so among several servers only one that allows that will do.
        let has_several = config.get_hosts().len().max(config.get_hostaddrs().len()) > 1;
        if has_several && config.get_target_session_attrs() == TargetSessionAttrs::Any {
            config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        }
        if let Some(target) = target {
            config.target_session_attrs(target);
        }
        if config.get_application_name().is_none() {
            config.application_name("invocant");
        }
        // Load balancers forget an idle connection long before the default of two hours.
        if config.get_keepalives_idle() == Config::new().get_keepalives_idle() {
            config.keepalives_idle(Duration::from_secs(60));
        }
        Ok(Self { config, sslmode, asks_for_tls, sslrootcert, schema })
    }

    /// Whether a connection may leave this machine. With `hostaddr` the driver connects to those
    /// addresses, and the hosts only name the certificates.
    pub(crate) fn is_remote(&self) -> bool {
        let is_remote_address = |address: &IpAddr| !address.to_canonical().is_loopback();
        let is_remote_host = |host: &Host| match host {
            Host::Tcp(name) => match name.parse() {
                Ok(address) => is_remote_address(&address),
                Err(_) => !name.eq_ignore_ascii_case("localhost"),
            },
            #[cfg(unix)]
            Host::Unix(_) => false,
        };
        match self.config.get_hostaddrs() {
            [] => self.config.get_hosts().iter().any(is_remote_host),
            addresses => addresses.iter().any(is_remote_address),
        }
    }

    /// Names the servers in errors.
    pub(crate) fn server(&self) -> String {
        let ports = self.config.get_ports();
        let name = |(index, host): (usize, &Host)| {
            let port = ports.get(index).or(ports.first()).unwrap_or(&5432);
            match host {
                Host::Tcp(host) => Some(format!("{host}:{port}")),
                #[cfg(unix)]
                Host::Unix(_) => None,
            }
        };
        let names = Vec::from_iter(self.config.get_hosts().iter().enumerate().filter_map(name));
        match names.is_empty() {
            true => "PostgreSQL".to_owned(),
            false => format!("PostgreSQL at {}", names.join(", ")),
        }
    }
}
