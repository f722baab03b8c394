//! Real members of an etcd, each on a machine of the sandbox.

use anyhow::{Result, ensure};

use crate::machine::Machine;
use crate::process::{Run, Running, words};
use crate::{sandbox, wait};

pub struct Etcd {
    pub members: Vec<(Machine, Running)>,
    /// For `up` and `restore`.
    pub flags: String,
    /// Of the certificate and key that the members and their clients all have, less `.crt` or `.key`.
    stem: String,
}

impl Etcd {
    /// With TLS, and a certificate demanded of each client. Returns once it has a leader.
    pub fn start(machines: Vec<Machine>) -> Result<Self> {
        let (authority, stem) =
            (sandbox::scratch("etcd-ca")?.display().to_string(), sandbox::scratch("etcd")?.display().to_string());
        let names = Vec::from_iter(machines.iter().map(|it| format!("IP:{}", it.address))).join(",");
        let make = |stem: &str| {
            format!(
                "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {stem}.key -out {stem}.crt"
            )
        };
        words(&format!("{} -subj /CN=authority", make(&authority))).succeeds()?;
        let signed = format!(
            "-CA {authority}.crt -CAkey {authority}.key -addext basicConstraints=CA:FALSE -addext subjectAltName={names}"
        );
        words(&format!("{} -subj /CN=etcd {signed}", make(&stem))).succeeds()?;
        let urls = Vec::from_iter(machines.iter().map(|it| format!("https://{}:2379", it.address))).join(",");
        let flags = format!("--etcd {urls} --etcd-ca {authority}.crt --etcd-cert {stem}.crt --etcd-key {stem}.key");
        let members = machines.iter().map(|it| Ok((it.clone(), run(it, &machines, &stem)?))).collect::<Result<_>>()?;
        let etcd = Self { members, flags, stem };
        etcd.leader()?;
        Ok(etcd)
    }

    /// Of one that was killed.
    pub fn restart(&mut self, place: usize) -> Result<()> {
        let all: Vec<_> = self.members.iter().map(|it| it.0.clone()).collect();
        self.members[place].1 = run(&all[place], &all, &self.stem)?;
        Ok(())
    }

    /// Waits until every member follows one, and returns its place.
    pub fn leader(&self) -> Result<usize> {
        let ask = |(machine, _): &(Machine, Running)| {
            let (stem, address) = (&self.stem, &machine.address);
            machine.command(&format!("curl -sf -m 5 --cacert {stem}-ca.crt --cert {stem}.crt --key {stem}.key https://{address}:2379/metrics")).succeeds()
        };
        wait::until("etcd's leader", || {
            let all: Vec<_> = self.members.iter().map(ask).collect::<Result<_>>()?;
            ensure!(all.iter().all(|metrics| metrics.contains("\netcd_server_has_leader 1")), "a member has none");
            all.iter()
                .position(|metrics| metrics.contains("\netcd_server_is_leader 1"))
                .ok_or_else(|| anyhow::anyhow!("none leads"))
        })
    }
}

fn run(machine: &Machine, all: &[Machine], stem: &str) -> Result<Running> {
    let Machine { name, address, .. } = machine;
    let cluster = Vec::from_iter(all.iter().map(|it| format!("{}=http://{}:2380", it.name, it.address))).join(",");
    let line = format!(
        "etcd --name {name} --data-dir /var/lib/etcd-{name} --initial-cluster {cluster} --logger zap --log-level error \
         --listen-peer-urls http://{address}:2380 --initial-advertise-peer-urls http://{address}:2380 \
         --listen-client-urls https://{address}:2379 --advertise-client-urls https://{address}:2379 \
         --cert-file {stem}.crt --key-file {stem}.key --trusted-ca-file {stem}-ca.crt --client-cert-auth"
    );
    Running::server(&format!("etcd-{name}"), &mut machine.command(&line))
}
