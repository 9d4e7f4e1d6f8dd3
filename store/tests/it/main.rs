//! The store's tests, which use only its public API.

mod crash;
mod damage;
mod folder;
mod full_disk;
mod journal;
mod messages;
mod model;
mod space;
mod support;
mod threads;
