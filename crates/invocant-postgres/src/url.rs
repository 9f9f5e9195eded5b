//! Reads a connection URL. No error here quotes it, since it may hold a password.

use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::Host;

use crate::error::{Result, describe, invalid};

/// A URL, without the two parameters that the driver does not read as libpq does.
pub(crate) struct Url {
    pub(crate) config: Config,
    pub(crate) sslmode: Option<String>,
    pub(crate) sslrootcert: Option<String>,
}

impl Url {
    pub(crate) fn parse(url: &str) -> Result<Self> {
        let Some(("postgres" | "postgresql", rest)) = url.split_once("://") else {
            return Err(invalid("the URL must start with postgres:// or postgresql://"));
        };
        // Otherwise a part of the password could be taken for the host, and shown in an error.
        if rest.rsplit_once('@').is_some_and(|(login, _)| login.contains(['@', '?'])) {
            return Err(invalid("the URL has an @ or ? in a value: write them as %40 and %3F"));
        }
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        let (mut sslmode, mut sslrootcert, mut others) = (None, None, Vec::new());
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            let decode = |value| Some(percent_decode_str(value).decode_utf8_lossy().into_owned());
            match parameter.split_once('=').map(|(name, value)| (decode(name), decode(value))) {
                Some((Some(name), value)) if name == "sslmode" => sslmode = value,
                Some((Some(name), value)) if name == "sslrootcert" => sslrootcert = value,
                _ => others.push(parameter),
            }
        }
        let mut config: Config = format!("{base}?{}", others.join("&"))
            .parse()
            .map_err(|error| invalid(format!("the URL cannot be used: {}", describe(&error))))?;
        if config.get_application_name().is_none() {
            config.application_name("invocant");
        }
        // Load balancers forget an idle connection long before the default of two hours.
        if config.get_keepalives_idle() == Config::new().get_keepalives_idle() {
            config.keepalives_idle(Duration::from_secs(60));
        }
        Ok(Self { config, sslmode, sslrootcert })
    }

    /// Names the server in errors.
    pub(crate) fn server(&self) -> String {
        let port = self.config.get_ports().first().unwrap_or(&5432);
        match self.config.get_hosts().first() {
            Some(Host::Tcp(host)) => format!("PostgreSQL at {host}:{port}"),
            _ => "PostgreSQL".to_owned(),
        }
    }
}
