//! Tagged and active messages over ConnectX cards, with no kernel on the data path.
