//! Makes the pool's connections.

use std::future::poll_fn;
use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use deadpool::managed::{Manager, Metrics, RecycleError, RecycleResult};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_postgres::{AsyncMessage, Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::hosts::Hosts;
use crate::settings::Password;

/// Notifications that wait to be read from one connection. More are dropped.
const MAX_NOTIFICATIONS: usize = 10_000;

pub(crate) struct Connector {
    hosts: Hosts,
    /// The host to try first: the last that worked, unless the URL asks for a random one.
    first: AtomicUsize,
    /// How long one host may take, if there is another to try.
    limit: Duration,
    tls: MakeRustlsConnect,
    password: Option<Password>,
}

/// A client, and the task that drives its socket.
pub(crate) struct Connection {
    client: Client,
    /// The payloads of the notifications that have come.
    pub(crate) notifications: mpsc::Receiver<String>,
    task: JoinHandle<()>,
}

/// Why there is no connection.
pub(crate) enum Failure {
    Driver(tokio_postgres::Error),
    /// No host answered in its share of the time.
    Silent,
    /// The application's function gave no password, for this reason.
    Password(String),
}

impl Connector {
    /// `timeout` is the store's, within which every host must get its turn.
    pub(crate) fn new(
        hosts: Hosts,
        timeout: Duration,
        tls: MakeRustlsConnect,
        password: Option<Password>,
    ) -> Self {
        let limit = hosts.limit(timeout);
        Self { hosts, first: 0.into(), limit, tls, password }
    }

    async fn connect(&self, config: Config) -> Result<Connection, tokio_postgres::Error> {
        let (client, mut socket) = config.connect(self.tls.clone()).await?;
        let (sender, notifications) = mpsc::channel(MAX_NOTIFICATIONS);
        let task = tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|context| socket.poll_message(context)).await {
                if let AsyncMessage::Notification(notification) = message {
                    drop(sender.try_send(notification.payload().to_owned()));
                }
            }
        });
        Ok(Connection { client, notifications, task })
    }
}

impl Manager for Connector {
    type Type = Connection;
    type Error = Failure;

    async fn create(&self) -> Result<Connection, Failure> {
        let password = match self.password.clone() {
            Some(password) => Some(password.get().await.map_err(Failure::Password)?),
            None => None,
        };
        let mut failure = Failure::Silent;
        for (index, mut config) in self.hosts.starting_at(self.first.load(Ordering::Relaxed)) {
            if let Some(password) = &password {
                config.password(password);
            }
            match timeout(self.limit, self.connect(config)).await {
                Ok(Ok(connection)) => {
                    self.first.store(index, Ordering::Relaxed);
                    return Ok(connection);
                }
                Ok(Err(error)) => failure = Failure::Driver(error),
                // This operation may have no time left for the next host, but later ones start there.
                Err(_) => self.first.store(index + 1, Ordering::Relaxed),
            }
        }
        Err(failure)
    }

    async fn recycle(&self, connection: &mut Connection, _: &Metrics) -> RecycleResult<Failure> {
        match connection.is_closed() {
            true => Err(RecycleError::message("the connection has closed")),
            false => Ok(()),
        }
    }
}

impl Deref for Connection {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

/// The task would otherwise wait for the answer to a statement, which a lost server never gives.
impl Drop for Connection {
    fn drop(&mut self) {
        self.task.abort();
    }
}
