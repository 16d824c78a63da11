//! Serves each user their own spaces, accounts and clusters as an aggregated API.
