//! JetStream's streams, through the API as a client sees it.

mod accounts;
mod api;
pub mod client;
mod consumers;
mod copies;
mod kills;
mod monitoring;
mod publishing;
mod reading;
mod restarts;
mod strain;
