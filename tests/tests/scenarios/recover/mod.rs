//! The commands that check, save and mend an installation.
