//! Both sides of the Open Service Broker API: the catalog's controller, which calls brokers, and the template service
//! broker, which is one.

mod controller;
mod item;
mod protocol;
mod template_broker;

pub use controller::run;
pub use protocol::{Call, Transport, Undelivered};
pub use template_broker::{Body, TemplateBroker};
