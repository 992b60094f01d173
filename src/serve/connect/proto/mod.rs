//! The protocol's messages. A field of the type `Bytes` may hold a [`Relation`] or an [`Expression`] that is still encoded.

#[rustfmt::skip]
mod messages;

pub(super) use self::messages::*;
