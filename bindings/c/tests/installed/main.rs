//! The C library as its users have it: installed, found by pkg-config, and called from C and C++.

mod calls;
mod examples;
mod files;
mod prefix;
