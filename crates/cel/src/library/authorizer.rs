//! `authorizer`, which asks whoever runs the program what a user may do.

use super::{Answer, Library, read_texts};
use crate::budget::Meter;
use crate::error::EvalError;
use crate::value::Val::{self, Bool, Str};

/// The field of `authorizer` that starts a check of the request's own resource.
pub(crate) const REQUEST_RESOURCE: &str = "requestResource";

/// As upstream's, it allows an expression two checks.
const COST_OF_CHECK: usize = 350_000;

pub trait Authorizer: Sync {
    /// What the request under admission concerns. The verb doesn't count.
    fn request_resource(&self) -> Question;

    fn decide(&self, question: &Question) -> Decision;
}

/// Whether someone may do something, to a path if there is one and otherwise to a resource.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Question {
    /// The namespace and name of the one who is asked about. Without them it is the request's user.
    pub service_account: Option<(String, String)>,
    pub verb: String,
    pub path: Option<String>,
    pub group: String,
    pub resource: String,
    pub subresource: String,
    pub namespace: String,
    pub name: String,
    pub field_selector: String,
    pub label_selector: String,
}

#[derive(Clone, Debug)]
pub struct Decision {
    pub allowed: bool,
    pub reason: String,
}

/// A question in the making.
#[derive(Clone)]
pub(crate) struct Check<'a> {
    authorizer: &'a dyn Authorizer,
    question: Question,
    /// The bytes in the question, which every further step copies.
    size: usize,
}

pub(super) const LIBRARY: Library = Library {
    signatures: &[
        ".serviceAccount: Authorizer string string > Authorizer",
        ".path: Authorizer string > PathCheck",
        ".group: Authorizer string > GroupCheck",
        ".resource: GroupCheck string > ResourceCheck",
        ".subresource .namespace .name .fieldSelector .labelSelector: ResourceCheck string > ResourceCheck",
        ".check: PathCheck string > Decision; ResourceCheck string > Decision",
        ".allowed .errored: Decision > bool",
        ".reason .error: Decision > string",
    ],
    call,
};

pub(crate) fn root(authorizer: &dyn Authorizer) -> Val<'_> {
    Val::Check(Check { authorizer, question: Question::default(), size: 0 }.into())
}

impl<'a> Check<'a> {
    pub(crate) fn of_request(&self) -> Val<'a> {
        Val::Check(Check { authorizer: self.authorizer, question: self.authorizer.request_resource(), size: 0 }.into())
    }
}

fn call<'a>(name: &str, arguments: &[Val<'a>], meter: &Meter) -> Answer<'a> {
    read_texts(arguments, meter)?;
    match (name, arguments) {
        (".allowed", [Val::Decision(it)]) => Ok(Some(Bool(it.allowed))),
        (".reason", [Val::Decision(it)]) => meter.bytes(it.reason.len()).map(|()| Some(Val::text(&*it.reason))),
        // Deciding reads only memory, so it can't fail.
        (".errored", [Val::Decision(_)]) => Ok(Some(Bool(false))),
        (".error", [Val::Decision(_)]) => Ok(Some(Val::text(""))),
        (_, [Val::Check(check), Str(text), rest @ ..]) => {
            meter.bytes(size_of::<Check>() + check.size)?;
            step(name, Check::clone(check), text.to_string(), rest, meter)
        }
        _ => Ok(None),
    }
}

fn step<'a>(name: &str, mut check: Check<'a>, text: String, rest: &[Val], meter: &Meter) -> Answer<'a> {
    let question = &mut check.question;
    check.size += text.len();
    match (name, rest) {
        (".serviceAccount", [Str(account)]) => {
            check.size += account.len();
            question.service_account = Some((text, account.to_string()));
        }
        (".path" | ".resource", []) if text.trim().is_empty() => {
            return Err(EvalError::Argument("the path or resource to check must not be empty"));
        }
        (".path", []) => question.path = Some(text),
        (".group", []) => question.group = text,
        (".resource", []) => question.resource = text,
        (".subresource", []) => question.subresource = text,
        (".namespace", []) => question.namespace = text,
        (".name", []) => question.name = text,
        (".fieldSelector", []) => question.field_selector = text,
        (".labelSelector", []) => question.label_selector = text,
        (".check", []) => {
            meter.units(COST_OF_CHECK)?;
            question.verb = text;
            return Ok(Some(Val::Decision(check.authorizer.decide(question).into())));
        }
        _ => return Ok(None),
    }
    Ok(Some(Val::Check(check.into())))
}
