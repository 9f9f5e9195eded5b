//! Accounts and their reservations.

use std::time::Duration;

use invocant_core::Metrics;
use invocant_core::store::{Account, Reservation, StoreErrorKind};
use rusqlite::{Connection, OptionalExtension, params};

use super::values::{decode, encode, now};
use crate::error::{Error, Result};

/// How long after its expiry a reservation can still be settled.
const DAY_US: i64 = 86_400_000_000;

pub(crate) fn reserve(
    connection: &Connection,
    reservation: &Reservation,
    lease: Duration,
) -> Result<bool> {
    let mut charges = Vec::new();
    for (key, budget) in reservation.accounts() {
        let charge = charge(connection, key)? + reservation.most();
        if !budget.allows(charge) {
            return Ok(false);
        }
        charges.push((key, charge));
    }
    let mut add = connection.prepare_cached(
        "INSERT INTO reservations (account, id, expires_us, most) VALUES (?, ?, ?, ?)",
    )?;
    let mut forget = connection
        .prepare_cached("DELETE FROM reservations WHERE account = ? AND expires_us < ?")?;
    let (id, most) = (reservation.id().cast_signed(), encode(reservation.most()));
    for (key, charge) in charges {
        set_charge(connection, key, charge)?;
        add.execute(params![key, id, expiry(lease), most])?;
        forget.execute(params![key, now() - DAY_US])?;
    }
    Ok(true)
}

pub(crate) fn renew(connection: &Connection, reservation: &Reservation, lease: Duration) -> Result {
    let mut renew = connection
        .prepare_cached("UPDATE reservations SET expires_us = ? WHERE account = ? AND id = ?")?;
    for (key, _) in reservation.accounts() {
        renew.execute(params![expiry(lease), key, reservation.id().cast_signed()])?;
    }
    Ok(())
}

pub(crate) fn settle(connection: &Connection, reservation: &Reservation, used: Metrics) -> Result {
    let mut end =
        connection.prepare_cached("DELETE FROM reservations WHERE account = ? AND id = ?")?;
    for (key, _) in reservation.accounts() {
        if end.execute(params![key, reservation.id().cast_signed()])? > 0 {
            set_charge(connection, key, charge(connection, key)? - reservation.most() + used)?;
        }
    }
    Ok(())
}

pub(crate) fn read(connection: &Connection, key: &str) -> Result<Account> {
    let mut live = connection
        .prepare_cached("SELECT most FROM reservations WHERE account = ? AND expires_us > ?")?;
    let mut reserved = Metrics::default();
    for most in live.query_map(params![key, now()], |row| Ok(decode(row.get_ref(0)?)))? {
        reserved = reserved + most?.ok_or_else(damaged)?;
    }
    Ok(Account::new(charge(connection, key)?, reserved))
}

pub(crate) fn delete(connection: &Connection, key: &str) -> Result {
    Ok(connection.execute("DELETE FROM accounts WHERE key = ?", [key]).map(drop)?)
}

fn charge(connection: &Connection, key: &str) -> Result<Metrics> {
    let mut read = connection.prepare_cached("SELECT charge FROM accounts WHERE key = ?")?;
    let found = read.query_row([key], |row| Ok(decode(row.get_ref(0)?))).optional()?;
    found.unwrap_or(Some(Metrics::default())).ok_or_else(damaged)
}

fn set_charge(connection: &Connection, key: &str, charge: Metrics) -> Result {
    let mut set = connection.prepare_cached(
        "INSERT INTO accounts (key, charge) VALUES (?1, ?2) ON CONFLICT DO UPDATE SET charge = ?2",
    )?;
    Ok(set.execute(params![key, encode(charge)]).map(drop)?)
}

fn expiry(lease: Duration) -> i64 {
    now() + lease.as_micros() as i64
}

fn damaged() -> Error {
    let cause = "an account's figures cannot be read: restore them, or delete the account";
    Error::new(StoreErrorKind::Damaged, cause)
}
