//! The requests for projects, users and OpenShift's reviews that the common path can't answer.

mod constraint_review;
mod mapping;
mod project;
mod project_request;
mod review;
mod user;

use evenkeel_kinds::openshift::{self, oauth};

use crate::access::Verb;
use crate::call::Call;
use crate::failure::Failure;
use crate::http::{Body, Response};

#[derive(Clone, Copy)]
pub(crate) enum Handler {
    ConstraintReview,
    Mapping,
    Me,
    OwnToken,
    Project,
    ProjectRequest,
    Review,
}

impl Handler {
    pub(crate) fn of(call: &Call, verb: Verb) -> Option<Self> {
        let resource = Some(&call.resource).filter(|it| it.custom.is_none())?;
        Some(match (resource.group.as_str(), resource.kind.as_str(), verb) {
            (openshift::project::GROUP, "ProjectRequest", _) => Self::ProjectRequest,
            (openshift::user::GROUP, "UserIdentityMapping", _) => Self::Mapping,
            (_, _, Verb::List | Verb::Watch) => return None,
            (openshift::user::GROUP, "User", Verb::Get) if call.name == openshift::user::ME => Self::Me,
            (oauth::GROUP, oauth::OWN_TOKEN, _) => Self::OwnToken,
            (openshift::project::GROUP, _, _) if verb != Verb::Get => Self::Project,
            (openshift::authorization::GROUP, _, _) if resource.traits.review => Self::Review,
            (openshift::security::GROUP, _, _) if resource.traits.review => Self::ConstraintReview,
            _ => return None,
        })
    }

    pub(crate) async fn answer(self, call: &Call, verb: Verb, body: Body) -> Result<Response, Failure> {
        match self {
            Self::ConstraintReview => constraint_review::create(call, body).await,
            Self::Mapping => mapping::answer(call, verb, body).await,
            Self::Me => user::me(call),
            Self::OwnToken => user::own_token(call, verb, body).await,
            Self::Project => project::write(call, verb, body).await,
            Self::ProjectRequest if verb == Verb::Create => project_request::create(call, body).await,
            Self::ProjectRequest => project_request::check_allowed(call),
            Self::Review => review::create(call, body).await,
        }
    }
}
