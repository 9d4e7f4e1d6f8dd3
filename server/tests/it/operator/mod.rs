//! Operator mode and auth callout.

mod callout;
mod config;
mod isolation;
mod leaves;
mod logins;
pub mod mint;
mod resolvers;
mod sharing;
mod site;
mod streams;
