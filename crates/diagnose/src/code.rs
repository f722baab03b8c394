//! The kinds of cause, and the stages of a request's path. `docs/causes.md` explains each code.

use std::fmt;

use serde::{Serialize, Serializer};

/// In the order in which a chain shows them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    Platform,
    /// The pod that is tested from.
    Client,
    Binding,
    Instance,
    Broker,
    Dns,
    Route,
    Certificate,
    Service,
    Endpoints,
    Rules,
    Policy,
    Workload,
    Pod,
    Container,
    Probe,
    Image,
    Volume,
    Scheduling,
    Admission,
    Node,
    Deletion,
}

macro_rules! codes {
    ($($stage:ident: $($code:ident)+,)+) => {
        /// A cause that can bring about another comes before it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Code {
            $($($code,)+)+
        }

        impl Code {
            pub const ALL: &[Self] = &[$($(Self::$code,)+)+];

            pub fn stage(self) -> Stage {
                match self {
                    $($(Self::$code)|+ => Stage::$stage,)+
                }
            }
        }
    };
}

codes! {
    Node: NodeNotReady NodeUnreachable,
    Rules: ConntrackFull PathBroken StaleRules,
    Dns: DnsDown,
    Platform: StoreFailing PartFailing,
    Admission: WebhookDeadlock,
    Node: NodePressure,
    Pod: PortsExhausted,
    Policy: PolicyDrops,
    Certificate: CertificateExpired,
    Admission: QuotaExceeded ConstraintRefuses PodSecurityRefuses LimitRangeRefuses WebhookRefuses
        AdmissionPolicyRefuses AccountMissing NodeSelectorConflict PodsRefused,
    Volume: StorageClassMissing NoVolume VolumeLost ClaimMissing ConfigMapMissing SecretMissing KeyMissing
        MountFailed,
    Scheduling: NoNodeFits NodeMissing NoScheduler SchedulingGated,
    Image: BuildFailed ImageTagMissing ImageNotFound ImageDenied ImageBlocked ImageWrongPlatform ImageNameInvalid
        ImageNeverPulled RegistryUnreachable RegistryUntrusted RegistryRateLimit ImagePullFailed,
    Container: RunsAsRoot CannotStart HookFailed PermissionDenied AccountLacksRight OutOfMemory,
    Pod: Evicted StuckStarting,
    Probe: LivenessFails,
    Container: ExitsCleanly Crash InitWaits,
    Probe: ReadinessFails ReadinessGate,
    Service: ServiceMissing ServicePortUnknown SelectorMatchesNothing SelectorTooWide PortNameUnknown,
    Container: ListensOnLoopback PortNotListening NotAccepting,
    Workload: ScaledToZero,
    Endpoints: NoEndpoints NoLocalEndpoint EndpointsStale,
    Dns: NameUnresolved,
    Route: NoRoute RouteRejected NoRouter NoWeight IngressClassMissing TlsMismatch,
    Container: ApplicationError,
    Node: BudgetBlocksDrain,
    Platform: ApiUnavailable,
    Admission: WebhookDown,
    Broker: BrokerFailing,
    Instance: OfferMissing ParametersInvalid BrokerRefuses TemplateFailed,
    Binding: InstanceMissing BindingFails,
    Deletion: FinalizerBlocks ClaimInUse StillInUse,
    Workload: JobFailed JobHeldOpen Suspended RolloutStalled NotReconciled AutoscalerFails,
    Rules: ConnectionFails,
    Platform: PartRestarted,
    Platform: UpgradeRolledBack UpgradeRefused,
}

/// As `node-not-ready`. Scripts match on these, so a variant keeps its name.
impl fmt::Display for Code {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        format!("{self:?}").char_indices().try_for_each(|(place, letter)| {
            let dash = if place > 0 && letter.is_ascii_uppercase() { "-" } else { "" };
            write!(out, "{dash}{}", letter.to_ascii_lowercase())
        })
    }
}

impl Serialize for Code {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
