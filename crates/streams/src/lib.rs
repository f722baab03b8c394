//! The framing of exec streams.
