//! Pods and Services across nodes, and what keeps them connected.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::net::{TcpStream, UdpSocket};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use evenkeel_e2e::machine::Machine;
use evenkeel_e2e::process::Run;
use evenkeel_e2e::worker::Worker;
use evenkeel_e2e::{http, wait};
use serde_json::{Value, json};

use crate::cluster::{Cluster, STAY, holds, pod, same, with_nodes, with_spec};

/// A pod of the test server, and its network.
struct Placed {
    network: Machine,
    address: String,
}

fn machines(workers: &[Worker]) -> Vec<Machine> {
    [Machine::server()].into_iter().chain(workers.iter().map(|worker| worker.machine.clone())).collect()
}

/// Starts the pod `name` of `app`, which is also its subdomain.
fn place(cluster: &Cluster, name: &str, app: &str, node: &Machine, ports: Value) -> Result<Placed> {
    let spec = json!({"nodeName": node.name, "hostname": name, "subdomain": app});
    let mut manifest =
        with_spec(pod(name, STAY, json!({"ports": ports, "readinessProbe": {"tcpSocket": {"port": 8080}}})), spec);
    manifest["metadata"]["labels"]["app"] = app.into();
    cluster.start(&manifest)?;
    let field = |path| cluster.field(&format!("pod/{name}"), path);
    let network = format!("{}/node/memory/{}/net", node.data.display(), field(".metadata.uid")?);
    Ok(Placed { network: Machine { name: name.into(), network, ..node.clone() }, address: field(".status.podIP")? })
}

/// Applies a Service, and returns its cluster IP.
fn service(cluster: &Cluster, name: &str, spec: Value) -> Result<String> {
    cluster.apply(json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}))?;
    cluster.field(&format!("service/{name}"), ".spec.clusterIP")
}

fn get(from: &Machine, to: &str) -> Result<String> {
    from.on(|| http::get(to))
}

fn await_answer(from: &Machine, to: &str, expected: &str) -> Result<()> {
    wait::until(&format!("{to} to answer {}", from.name), || same(get(from, to)?, expected))
}

fn udp_socket(on: &Machine, port: u16) -> Result<UdpSocket> {
    let socket = on.on(|| Ok(UdpSocket::bind(("0.0.0.0", port))?))?;
    socket.set_read_timeout(Some(wait::patience()))?;
    Ok(socket)
}

fn receive(socket: &UdpSocket) -> Result<String> {
    let mut text = [0; 64];
    let length = socket.recv(&mut text)?;
    Ok(str::from_utf8(&text[..length])?.into())
}

#[test]
fn a_service_answers_everywhere_whatever_another_program_does_to_the_rules() -> Result<()> {
    with_nodes(3, |cluster, workers| {
        let nodes = machines(workers);
        let web = place(cluster, "web", "web", &nodes[1], json!([{"containerPort": 8080, "hostPort": 9000}]))?;
        let ip =
            service(cluster, "web", json!({"selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": 8080}]}))?;
        let mut clients = vec![web.network.clone()];
        for node in [&nodes[0], &nodes[2]] {
            clients.push(place(cluster, &format!("on-{}", node.name), "client", node, json!([]))?.network);
        }
        clients.extend(nodes.clone());
        let ways = [format!("{ip}:80"), format!("{}:8080", web.address), format!("{}:9000", nodes[1].address)];
        let all_answer =
            || clients.iter().try_for_each(|from| ways.iter().try_for_each(|to| await_answer(from, to, "web")));
        all_answer()?;
        same(cluster.field("events --field-selector reason=NetworkRestored", ".items[*].message")?, "")?;

        let (element, link) =
            (format!("{{ {ip} . tcp . 80 . 10000 }}"), u32::from(web.address.parse::<std::net::Ipv4Addr>()?));
        let damages = [
            (&nodes[..], "nft flush ruleset".into(), r#"the program "nft" had changed: the nftables table evenkeel"#),
            (&nodes[..], "nft insert rule ip evenkeel forwarded drop".into(), "evenkeel"),
            (&nodes[..], "nft insert rule ip evenkeel-tunnel input drop".into(), "table evenkeel-tunnel"),
            (&nodes[..], format!("nft delete element ip evenkeel addresses {element}"), "evenkeel"),
            (&nodes[..], "ip link delete evenkeel-vxlan".into(), "the link evenkeel-vxlan"),
            (&nodes[..], "ip link delete evenkeel".into(), "the address 172.30.0.10"),
            (&nodes[..], "ip route flush proto 107".into(), "the route to 10.128.0.0/14"),
            (&nodes[1..2], "nft flush chain ip evenkeel-host-ports arriving".into(), "table evenkeel-host-ports"),
            (&nodes[1..2], format!("ip link delete ek{link:08x}"), "the route to the pod"),
        ];
        for (victims, damage, told) in damages {
            victims.iter().try_for_each(|node| node.command(&damage).succeeds().map(drop))?;
            let start = Instant::now();
            // A connection that starts amid the damage would wait a second for its next try.
            let connects =
                |to: &String| Ok(TcpStream::connect_timeout(&to.parse()?, Duration::from_millis(50)).map(drop)?);
            wait::every(Duration::from_millis(5), &damage, || {
                clients.iter().try_for_each(|from| from.on(|| ways.iter().try_for_each(connects)))
            })?;
            eprintln!("undone within {:?}: {damage}", start.elapsed());
            all_answer()?;
            for node in victims {
                let events =
                    format!("events --field-selector reason=NetworkRestored,involvedObject.name={}", node.name);
                wait::until("an event on the Node", || holds(&cluster.field(&events, ".items[*].message")?, &[told]))?;
            }
        }
        holds(&cluster.shell("on-node3", "nslookup -type=a web.default.svc.cluster.local").succeeds()?, &[&ip])?;

        // Neither a restart nor the server's absence takes the tunnel down.
        let tunnel = || nodes[1].command("ip -oneline link show evenkeel-vxlan").succeeds();
        let before = tunnel()?;
        nodes[1].kill("machine")?;
        nodes[1].await_ready()?;
        nodes[1].cut_from_api()?;
        nodes[1].kill("machine")?;
        all_answer()?;
        same(tunnel()?, before)?;

        nodes[2].evenkeel("reset --yes")?.succeeds()?;
        same(nodes[2].command("nft list tables").succeeds()?, "")?;
        ensure!(!nodes[2].command("ip link").succeeds()?.contains("evenkeel"), "a link is left");
        cluster.run("oc delete node node3 --ignore-not-found")?;
        wait::until("the route to node3 to go", || {
            same(cluster.run("ip route show dev evenkeel-vxlan")?.lines().count(), 1)
        })
    })
}

#[test]
fn services_of_every_kind_work_across_nodes() -> Result<()> {
    with_nodes(2, |cluster, workers| {
        let (nodes, outsider) = (machines(workers), Machine::add(9)?);
        let named = json!([{"name": "http", "containerPort": 8080}]);
        let pods =
            [place(cluster, "one", "web", &nodes[0], named.clone())?, place(cluster, "two", "web", &nodes[1], named)?];
        let spec = |port: u16, more: Value| {
            with_spec(json!({"spec": {"selector": {"app": "web"}, "ports": [{"name": "http", "port": port, "targetPort": "http"}]}}), more)["spec"].take()
        };
        let servers = |from: &Machine, to: &str| (0..40).map(|_| get(from, to)).collect::<Result<BTreeSet<_>>>();
        let await_servers = |from, to: &str, count| wait::until(to, || same(servers(from, to)?.len(), count));

        service(cluster, "public", spec(81, json!({"type": "LoadBalancer"})))?;
        cluster.await_output("oc get service public", &["192.0.2.2,192.0.2.3"])?;
        let node_port = cluster.field("service/public", ".spec.ports[0].nodePort")?;
        for (node, port) in nodes.iter().flat_map(|node| [(node, "81"), (node, &node_port)]) {
            await_servers(&outsider, &format!("{}:{port}", node.address), 2)?;
        }
        service(cluster, "rival", spec(81, json!({"type": "LoadBalancer"})))?;
        cluster.await_output("oc describe service rival", &["port 81/TCP is taken by the Service default/public"])?;
        service(cluster, "rival", spec(6443, json!({"type": "LoadBalancer"})))?;
        cluster.await_output("oc describe service rival", &["port 6443/TCP is kept for the API"])?;
        holds(&cluster.run("oc get service rival")?, &["<pending>"])?;

        service(cluster, "public", spec(81, json!({"type": "LoadBalancer", "externalTrafficPolicy": "Local"})))?;
        await_servers(&outsider, "192.0.2.3:81", 1)?;
        let health = format!("192.0.2.3:{}", cluster.field("service/public", ".spec.healthCheckNodePort")?);
        wait::until("the health check", || holds(&get(&outsider, &health)?, &[r#""localEndpoints":1"#]))?;

        let sticky = format!("{}:80", service(cluster, "sticky", spec(80, json!({"sessionAffinity": "ClientIP"})))?);
        await_servers(&pods[1].network, &sticky, 1)?;

        service(cluster, "web", spec(80, json!({"clusterIP": "None"})))?;
        service(
            cluster,
            "alias",
            json!({"type": "ExternalName", "externalName": "one.web.default.svc.cluster.local"}),
        )?;
        let manual = service(cluster, "manual", json!({"ports": [{"port": 80}]}))?;
        let subset = json!({"addresses": [{"ip": pods[0].address}], "ports": [{"port": 8080}]});
        cluster.apply(
            json!({"apiVersion": "v1", "kind": "Endpoints", "metadata": {"name": "manual"}, "subsets": [subset]}),
        )?;
        await_answer(&nodes[1], &format!("{manual}:80"), "one")?;
        cluster.await_output(
            "oc exec two -- nslookup -type=srv _http._tcp.web.default.svc.cluster.local",
            &["8080 one.web.", "8080 two.web."],
        )?;
        for name in ["one.web:8080", "alias:8080", "manual"] {
            cluster.await_output(&format!("oc exec two -- wget -q -O- http://{name}"), &["one"])?;
        }

        cluster.run("oc delete pod two")?;
        wait::until("the health check to fail", || {
            holds(&format!("{:?}", get(&outsider, &health)), &["503", r#""localEndpoints":0"#])
        })?;
        await_answer(&nodes[1], "192.0.2.3:81", "one")
    })
}

#[test]
fn a_udp_client_follows_its_backends_and_loses_no_answer_in_flight() -> Result<()> {
    with_nodes(2, |cluster, workers| {
        let nodes = machines(workers);
        let port = json!({"port": 53, "nodePort": 30053, "targetPort": "dns", "protocol": "UDP"});
        let ip = service(cluster, "dns", json!({"type": "NodePort", "selector": {"app": "dns"}, "ports": [port]}))?;
        let backend = |name, port: u16| {
            place(cluster, name, "dns", &nodes[1], json!([{"name": "dns", "containerPort": port, "protocol": "UDP"}]))
        };
        let asker = place(cluster, "asker", "asker", &nodes[0], json!([]))?;
        let clients = [udp_socket(&asker.network, 0)?, udp_socket(&Machine::add(9)?, 0)?];
        clients[0].connect((&*ip, 53))?;
        clients[1].connect((&*nodes[0].address, 30053))?;
        let ask = |client: &UdpSocket| {
            client.set_read_timeout(Some(Duration::from_millis(100)))?;
            client.send(b"?")?;
            receive(client)
        };
        let await_answers = |name| clients.iter().try_for_each(|client| wait::until(name, || same(ask(client)?, name)));
        ensure!(clients.iter().all(|client| ask(client).is_err()), "an answer without a backend");

        // The test itself serves this pod's port, so that it can hold answers back.
        let slow = udp_socket(&backend("slow", 5353)?.network, 5353)?;
        slow.set_read_timeout(Some(Duration::from_millis(100)))?;
        let mut owed = BTreeSet::new();
        wait::until("both questions", || {
            clients.iter().for_each(|client| drop(ask(client)));
            owed.extend(std::iter::from_fn(|| slow.recv_from(&mut [0]).ok()).map(|(_, from)| from));
            same(owed.len(), 2)
        })?;
        backend("second", 8080)?;
        cluster.run("oc label pod slow app=draining --overwrite")?;
        await_answers("second")?;
        owed.iter().try_for_each(|asker| slow.send_to(b"late", asker).map(drop))?;
        clients.iter().try_for_each(|client| wait::until("the late answer", || same(receive(client)?, "late")))?;

        cluster.run("oc delete pod second")?;
        clients.iter().try_for_each(|client| wait::until("silence", || same(ask(client).is_err(), true)))?;
        backend("third", 8080)?;
        await_answers("third")
    })
}

/// A VXLAN datagram for the node of the pod `to`, with `text` inside in UDP from the pod `from`.
fn forgery(from: &Placed, to: &Placed, text: u8) -> Result<Vec<u8>> {
    let [from, to] = [from, to].map(|pod| pod.address.parse::<std::net::Ipv4Addr>().map(|it| it.octets()));
    let (from, to) = (from?, to?);
    let mut ip = [&[0x45, 0, 0, 29, 0, 0, 0, 0, 64, 17, 0, 0][..], &from, &to].concat();
    let sum: u32 = ip.as_chunks().0.iter().map(|pair| u32::from(u16::from_be_bytes(*pair))).sum();
    ip[10..12].copy_from_slice(&(!((sum & 0xffff) + (sum >> 16))).to_be_bytes()[2..]);
    let tunnel = |[a, b, c, _]: [u8; 4]| [0x0a, 0x58, a, b, c, 1];
    Ok([&[8, 0, 0, 0, 0, 0x65, 0x6b, 0][..], &tunnel(to), &tunnel(from), &[8, 0], &ip, &[0, 9, 0, 9, 0, 9, 0, 0, text]]
        .concat())
}

#[test]
fn a_pod_can_neither_forge_its_address_nor_send_into_the_tunnel() -> Result<()> {
    with_nodes(2, |cluster, workers| {
        let (nodes, outsider) = (machines(workers), Machine::add(9)?);
        let host_port = json!([{"containerPort": 4789, "hostPort": 4789, "protocol": "UDP"}]);
        let pods =
            [place(cluster, "one", "pod", &nodes[0], json!([]))?, place(cluster, "two", "pod", &nodes[1], host_port)?];
        let victims = [udp_socket(&pods[0].network, 9)?, udp_socket(&pods[1].network, 9)?];
        let mut ways = Vec::new();
        for (node, node_port) in nodes.iter().zip([30001, 30002]) {
            let ports = json!([{"name": "u", "port": 53, "nodePort": node_port, "protocol": "UDP"}]);
            let ip = service(cluster, &node.name, json!({"type": "NodePort", "ports": ports}))?;
            let subset =
                json!({"addresses": [{"ip": node.address}], "ports": [{"name": "u", "port": 4789, "protocol": "UDP"}]});
            cluster.apply(
                json!({"apiVersion": "v1", "kind": "Endpoints", "metadata": {"name": node.name}, "subsets": [subset]}),
            )?;
            ways.extend([format!("{ip}:53"), format!("{}:4789", node.address)]);
            for other in &nodes {
                wait::until("the Service's rules", || {
                    holds(&other.command("nft list map ip evenkeel addresses").succeeds()?, &[&format!("{ip} . udp")])
                })?;
                ways.push(format!("{}:{node_port}", other.address));
            }
        }
        for sender in [&pods[0].network, &pods[1].network, &outsider] {
            for (way, to) in ways.iter().flat_map(|way| [(way, 0), (way, 1)]) {
                // The outsider has no route to some.
                let _ = udp_socket(sender, 0)?.send_to(&forgery(&pods[1 - to], &pods[to], b'x')?, way);
            }
        }
        // As a pod with NET_ADMIN could.
        for forged in ["10.128.0.77", "10.128.0.1", &nodes[0].address, "198.51.100.1"] {
            pods[0].network.command(&format!("ip address add {forged}/32 dev eth0")).succeeds()?;
            let socket = pods[0].network.on(|| Ok(UdpSocket::bind((forged, 0))?))?;
            socket.send_to(b"x", (&*pods[1].address, 9))?;
            socket.send_to(&forgery(&pods[0], &pods[1], b'x')?, (&*nodes[1].address, 4789))?;
        }

        // The same datagram does pass from a node, and is all that arrives.
        for (to, victim) in victims.iter().enumerate() {
            udp_socket(&nodes[1 - to], 0)?
                .send_to(&forgery(&pods[1 - to], &pods[to], b'n')?, (&*nodes[to].address, 4789))?;
            same(receive(victim)?, "n")?;
            victim.set_nonblocking(true)?;
            same(victim.recv(&mut [0]).map_err(|error| error.kind()), Err(ErrorKind::WouldBlock))?;
        }
        await_answer(&pods[0].network, &format!("{}:8080", pods[1].address), "two")
    })
}
