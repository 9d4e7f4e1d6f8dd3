//! JetStream: streams, their consumers, and the API that manages them.
#![allow(dead_code, unused_imports)]

mod codec;
mod consumer;
mod context;
mod error;
mod json;
mod names;
mod network;
mod output;
mod proposals;
mod request;
mod responder;
mod scope;
mod stream_config;
mod time;
