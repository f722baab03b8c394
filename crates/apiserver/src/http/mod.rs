//! HTTP itself: connections, URLs, media types and responses.

mod guest;
pub(crate) mod gzip;
pub(crate) mod listener;
mod local;
pub(crate) mod lodging;
mod media;
mod query;
pub(crate) mod relay;
pub(crate) mod respond;
mod target;

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;

pub use guest::{Guest, Guests};
pub use local::LocalService;
pub(crate) use media::{MediaType, accepted};
pub(crate) use query::Query;
pub(crate) use target::Target;

pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;
pub(crate) type Body = UnsyncBoxBody<Bytes, BoxError>;
pub(crate) type Request = http::Request<Body>;
pub(crate) type Response = http::Response<Body>;

pub(crate) fn boxed<B>(body: B) -> Body
where
    B: hyper::body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    Body::new(http_body_util::BodyExt::map_err(body, Into::into))
}
