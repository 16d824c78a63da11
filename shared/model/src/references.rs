//! What each kind refers to.
