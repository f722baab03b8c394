//! From text to a tree.

mod lexer;
mod macros;
mod parser;

pub(crate) use parser::parse;

use crate::library::Function;

/// How deeply expressions, and the values that they build, may nest. It bounds every recursion in this crate.
pub(crate) const MAX_DEPTH: usize = 100;

pub(crate) struct Expr {
    /// The offset in the source.
    pub(crate) at: usize,
    depth: usize,
    pub(crate) node: Node,
}

pub(crate) enum Node {
    Literal(Literal),
    Variable(String),
    /// A macro's variable, by its place among those in scope.
    Local(usize),
    List(Vec<Element>),
    Map(Vec<(Expr, Element)>),
    Select(Box<Expr>, Field, Access),
    Index(Box<[Expr; 2]>, Access),
    Call(Function, Vec<Expr>),
    /// `||` if it is true that decides, `&&` if it is false.
    Logic {
        decided_by: bool,
        terms: Vec<Expr>,
    },
    Conditional(Box<[Expr; 3]>),
    /// An optional's `or`, or its `orValue`.
    Otherwise {
        unwrap: bool,
        operands: Box<[Expr; 2]>,
    },
    Macro(Box<Macro>),
}

#[derive(Clone, PartialEq)]
pub(crate) enum Literal {
    Null,
    Bool(bool),
    Int(i64),
    Uint(u64),
    Double(f64),
    String(String),
    Bytes(Vec<u8>),
    Type(&'static str),
}

/// A value in a list or map literal. An optional one is left out if it holds nothing.
pub(crate) struct Element {
    pub(crate) optional: bool,
    pub(crate) value: Expr,
}

pub(crate) struct Field {
    pub(crate) written: String,
    /// The property that it stands for in an object.
    pub(crate) unescaped: String,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Access {
    Plain,
    Optional,
    /// Within `has`.
    Test,
}

pub(crate) struct Macro {
    pub(crate) fold: Fold,
    pub(crate) range: Expr,
    /// Whether it binds an index or key, and a value.
    pub(crate) pairs: bool,
    pub(crate) filter: Option<Expr>,
    pub(crate) body: Expr,
}

/// What a macro makes of its body's results.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fold {
    All,
    Exists,
    ExistsOne,
    Filter,
    List,
    Map,
    MapEntries,
    SortBy,
    OptMap,
    OptFlatMap,
}

impl Node {
    /// How deep the deepest operand is.
    fn depth(&self) -> usize {
        fn deepest<'e>(operands: impl IntoIterator<Item = &'e Expr>) -> usize {
            operands.into_iter().map(|operand| operand.depth).max().unwrap_or_default()
        }
        match self {
            Self::Literal(_) | Self::Variable(_) | Self::Local(_) => 0,
            Self::List(elements) => deepest(elements.iter().map(|element| &element.value)),
            Self::Map(entries) => deepest(entries.iter().flat_map(|(key, element)| [key, &element.value])),
            Self::Select(operand, ..) => operand.depth,
            Self::Index(operands, _) | Self::Otherwise { operands, .. } => deepest(operands.iter()),
            Self::Call(_, operands) | Self::Logic { terms: operands, .. } => deepest(operands),
            Self::Conditional(operands) => deepest(operands.iter()),
            Self::Macro(it) => deepest([&it.range, &it.body].into_iter().chain(&it.filter)),
        }
    }
}

/// Words that can't name a variable. A property with such a name may be written `__word__`.
const RESERVED: &str = "true false null in as break const continue else for function if import let loop package \
                        namespace return var void while";

fn is_reserved(word: &str) -> bool {
    RESERVED.split(' ').any(|reserved| reserved == word)
}

impl Field {
    fn new(written: &str) -> Self {
        const ESCAPES: [(&str, &str); 4] =
            [("__underscores__", "__"), ("__dot__", "."), ("__dash__", "-"), ("__slash__", "/")];
        let word = written.strip_prefix("__").and_then(|rest| rest.strip_suffix("__"));
        let mut rest = word.filter(|word| is_reserved(word)).unwrap_or(written);
        let mut unescaped = String::new();
        while !rest.is_empty() {
            let escape = ESCAPES.iter().find(|(escape, _)| rest.starts_with(escape));
            // Names are ASCII.
            let (length, meaning) = escape.map_or((1, &rest[..1]), |(escape, meaning)| (escape.len(), meaning));
            unescaped.push_str(meaning);
            rest = &rest[length..];
        }
        Self { written: written.to_owned(), unescaped }
    }
}
