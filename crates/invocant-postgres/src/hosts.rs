//! The hosts of a URL, each with settings of its own.
//!
//! The driver can try several itself, but waits for ever for one that accepts and then says nothing.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use tokio_postgres::Config;
use tokio_postgres::config::{Host, LoadBalanceHosts};

use crate::error::{Result, invalid};

pub(crate) struct Hosts(Vec<Config>);

impl Hosts {
    pub(crate) fn new(config: &Config) -> Result<Self> {
        let (hosts, addresses, ports) =
            (config.get_hosts(), config.get_hostaddrs(), config.get_ports());
        let count = hosts.len().max(addresses.len());
        if count <= 1 {
            return Ok(Self(vec![config.clone()]));
        }
        let is_list = |length| [0, count].contains(&length);
        if !(is_list(hosts.len()) && is_list(addresses.len()))
            || !(is_list(ports.len()) || ports.len() == 1)
        {
            return Err(invalid(format!(
                "the URL has {count} servers: give each of them a host, hostaddr or port, or none"
            )));
        }
        let one = |index: usize| {
            let mut one = without_hosts(config);
            match hosts.get(index) {
                Some(Host::Tcp(name)) => _ = one.host(name),
                #[cfg(unix)]
                Some(Host::Unix(path)) => _ = one.host_path(path),
                None => {}
            }
            if let Some(address) = addresses.get(index) {
                one.hostaddr(*address);
            }
            if let Some(port) = ports.get(index).or(ports.first()) {
                one.port(*port);
            }
            one
        };
        Ok(Self((0..count).map(one).collect()))
    }

    /// How long one host may take, so that within `timeout` all get their turn and a statement runs.
    pub(crate) fn limit(&self, timeout: Duration) -> Duration {
        let [first, _, ..] = &self.0[..] else { return timeout };
        let share = timeout / (self.0.len() as u32 + 1);
        first.get_connect_timeout().map_or(share, |asked| share.min(*asked))
    }

    /// Each host once, with its index, from `first` on and round to the one before it.
    pub(crate) fn starting_at(&self, first: usize) -> impl Iterator<Item = (usize, Config)> {
        let first = match self.0[0].get_load_balance_hosts() {
            LoadBalanceHosts::Random => RandomState::new().hash_one(first) as usize,
            _ => first,
        };
        let hosts = self.0.iter().cloned().enumerate().cycle();
        hosts.skip(first % self.0.len()).take(self.0.len())
    }
}

/// The driver has no way to take a host out of its settings.
fn without_hosts(config: &Config) -> Config {
    let mut copy = Config::new();
    macro_rules! copy_if_set {
        ($($set:ident = $value:expr),*) => {$(
            if let Some(value) = $value {
                copy.$set(value);
            }
        )*};
    }
    copy_if_set!(
        user = config.get_user(),
        password = config.get_password(),
        dbname = config.get_dbname(),
        options = config.get_options(),
        application_name = config.get_application_name(),
        connect_timeout = config.get_connect_timeout().copied(),
        tcp_user_timeout = config.get_tcp_user_timeout().copied(),
        keepalives_interval = config.get_keepalives_interval(),
        keepalives_retries = config.get_keepalives_retries()
    );
    copy.ssl_mode(config.get_ssl_mode())
        .ssl_negotiation(config.get_ssl_negotiation())
        .channel_binding(config.get_channel_binding())
        .keepalives(config.get_keepalives())
        .keepalives_idle(config.get_keepalives_idle())
        .target_session_attrs(config.get_target_session_attrs())
        .load_balance_hosts(config.get_load_balance_hosts());
    copy
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_host_keeps_every_setting() {
        let config = |hosts: &str| {
            let url = format!(
                "postgres://u:p@{hosts}/d?options=o&application_name=a&connect_timeout=3\
                 &tcp_user_timeout=4&keepalives=0&keepalives_idle=5&keepalives_interval=6\
                 &keepalives_retries=7&sslmode=require&sslnegotiation=direct&channel_binding=require\
                 &target_session_attrs=read-write&load_balance_hosts=random"
            );
            url.parse::<Config>().unwrap()
        };
        assert_eq!(Hosts::new(&config("a:1,b:2")).unwrap().0, [config("a:1"), config("b:2")]);
    }
}
