//! Ties each kind to its Rust types: an alias such as [`Cluster`], a variant of [`Any`], and a [`Spec`] implementation.

use std::{fmt::Debug, sync::Arc};

use serde::{Serialize, de::DeserializeOwned};

use super::*;
use crate::{Key, Meta, Object, Status};

/// Implemented by each kind's spec type, which identifies the kind in generic code, as in `Object<ClusterSpec>`.
pub trait Spec: Clone + Debug + Default + PartialEq + DeserializeOwned {
    /// The status fields that are specific to this kind.
    type Detail: Clone + Debug + Default + PartialEq + Serialize + DeserializeOwned;
    /// The kind.
    const KIND: Kind;
    /// The object, if it is of this kind.
    fn of(any: &Any) -> Option<&Arc<Object<Self>>>;
}

/// Defines the type alias for a kind's objects. It has the kind's name, unless the table gives another.
macro_rules! alias {
    ($spec:ty, $kind:ident, $alias:ident) => {
        alias!($spec, $alias);
    };
    ($spec:ty, $alias:ident) => {
        #[doc = concat!("An object whose spec is a [`", stringify!($spec), "`].")]
        pub type $alias = Object<$spec>;
    };
}

macro_rules! define_objects {
    ($($kind:ident $(as $alias:ident)? ($spec:ty, $detail:ty) { $($rest:tt)* })*) => {
        /// An object of any kind.
        #[derive(Clone, Debug, PartialEq)]
        pub enum Any {
            $(#[doc = concat!("See [`", stringify!($spec), "`].")] $kind(Arc<Object<$spec>>),)*
        }

        $(
            alias!($spec, $kind $(, $alias)?);

            impl Spec for $spec {
                type Detail = $detail;
                const KIND: Kind = Kind::$kind;

                fn of(any: &Any) -> Option<&Arc<Object<Self>>> {
                    if let Any::$kind(object) = any { Some(object) } else { None }
                }
            }
        )*

        impl Any {
            /// Reads an object of the key's kind from its JSON form.
            pub fn parse(key: Key, json: &[u8]) -> serde_json::Result<Self> {
                match key.kind() { $(Kind::$kind => Object::parse(key, json).map(Arc::new).map(Self::$kind),)* }
            }

            /// Where the object lives.
            pub fn key(&self) -> &Key {
                match self { $(Self::$kind(object) => &object.key,)* }
            }

            /// Its metadata.
            pub fn meta(&self) -> &Meta {
                match self { $(Self::$kind(object) => &object.meta,)* }
            }

            /// The part of its status that all kinds share. It is empty for a kind that has no status.
            pub fn status(&self) -> Status<()> {
                match self { $(Self::$kind(object) => object.status.without_detail(),)* }
            }
        }
    };
}

with_all_kinds!(define_objects);
