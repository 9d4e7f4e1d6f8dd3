//! Consumers on a simulated stream, clock and network.

mod api;
mod durability;
mod model;
mod network;
mod pulls;
mod pushes;
mod redelivery;
mod retention;
mod simulation;
