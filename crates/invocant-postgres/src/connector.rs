//! Makes the pool's connections.

use std::ops::Deref;

use deadpool::managed::{Manager, Metrics, RecycleError, RecycleResult};
use tokio::task::JoinHandle;
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::settings::Password;

pub(crate) struct Connector {
    pub(crate) config: Config,
    pub(crate) tls: MakeRustlsConnect,
    pub(crate) password: Option<Password>,
}

/// A client, and the task that drives its socket.
pub(crate) struct Connection {
    client: Client,
    task: JoinHandle<Result<(), tokio_postgres::Error>>,
}

/// Why there is no connection.
pub(crate) enum Failure {
    Driver(tokio_postgres::Error),
    /// The application's function gave no password, for this reason.
    Password(String),
}

impl Manager for Connector {
    type Type = Connection;
    type Error = Failure;

    async fn create(&self) -> Result<Connection, Failure> {
        let mut config = self.config.clone();
        if let Some(password) = self.password.clone() {
            config.password(password.get().await.map_err(Failure::Password)?);
        }
        let (client, socket) = config.connect(self.tls.clone()).await.map_err(Failure::Driver)?;
        Ok(Connection { client, task: tokio::spawn(socket) })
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
