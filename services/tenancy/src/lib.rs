//! Turns accounts, spaces, quotas, templates and bundles into what each cluster must hold.
