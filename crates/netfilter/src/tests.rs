//! Tests against the kernel. Services' rules are tested where they are written, in the network crate.

mod privileged {
    use std::fs::File;
    use std::net::{Ipv4Addr, UdpSocket};
    use std::os::fd::AsFd;
    use std::time::Duration;

    use crate::nftables::{Batch, Column, Element, Entry, Hook, Nftables, Set, Value, Values};
    use crate::pod::{self, GATEWAY, in_namespace, in_new_namespace};
    use crate::{Links, Route, sysctl};

    const POD: Ipv4Addr = Ipv4Addr::new(10, 128, 0, 5);

    fn on_new_host(test: impl FnOnce(&mut Links) + Send) {
        in_new_namespace(|| {
            let mut links = Links::open().unwrap();
            let stub = links.ensure_stub("stub").unwrap();
            links.ensure_address(stub, GATEWAY, true).unwrap();
            test(&mut links);
        })
        .unwrap();
    }

    fn new_pod() -> File {
        let namespace = in_new_namespace(|| File::open("/proc/thread-self/ns/net").unwrap()).unwrap();
        pod::attach(&namespace, POD, 1400).unwrap();
        namespace
    }

    fn bind(address: Ipv4Addr) -> UdpSocket {
        let socket = UdpSocket::bind((address, 53)).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
        socket
    }

    fn assert_connected(pod: &File) {
        let (host, inside) = (bind(GATEWAY), in_namespace(pod.as_fd(), || bind(POD)).unwrap());
        for (from, to) in [(&host, &inside), (&inside, &host)] {
            from.send_to(b"hi", to.local_addr().unwrap()).unwrap();
            assert_eq!(to.recv_from(&mut [0; 8]).unwrap(), (2, from.local_addr().unwrap()));
        }
    }

    #[test]
    fn an_address_passes_from_pod_to_pod() {
        on_new_host(|links| {
            let first = new_pod();
            assert_connected(&first);
            pod::attach(&first, POD, 1400).unwrap();
            assert_connected(&first);
            pod::detach(POD).unwrap();
            pod::detach(POD).unwrap();
            assert_eq!(links.routes().unwrap(), [].into());
            assert_connected(&new_pod());
        });
    }

    #[test]
    fn a_pod_sends_only_from_its_own_address_even_if_a_sysctl_is_reset() {
        on_new_host(|links| {
            let (pod, forged) = (new_pod(), Ipv4Addr::new(10, 128, 0, 6));
            let stub = links.index("stub").unwrap();
            links.set_route(forged.into(), Route::Link(stub)).unwrap();
            let open = || {
                let mut links = Links::open().unwrap();
                let link = links.index("eth0").unwrap();
                links.ensure_address(link, forged, true).unwrap();
                [bind(forged), bind(POD)]
            };
            let (senders, host) = (in_namespace(pod.as_fd(), open).unwrap(), bind(GATEWAY));
            let first_to_arrive = || {
                for sender in &senders {
                    sender.send_to(b"hi", (GATEWAY, 53)).unwrap();
                }
                host.recv_from(&mut [0; 8]).unwrap().1.ip()
            };
            sysctl::set("ipv4/conf/all/rp_filter", "0").unwrap();
            assert_eq!(first_to_arrive(), POD);

            sysctl::set("ipv4/conf/ek0a800005/rp_filter", "0").unwrap();
            assert_eq!(first_to_arrive(), forged, "the case that the rule is for");
            host.recv(&mut [0; 8]).unwrap();

            let mut batch = Batch::new("test");
            batch.add_table();
            batch.add_chain("guard", Entry::Filter(Hook::Prerouting, -300), &[pod::source_guard()]);
            Nftables::open().unwrap().commit(batch).unwrap();
            assert_eq!(first_to_arrive(), POD);
        });
    }

    #[test]
    fn removing_all_leaves_no_link_or_route() {
        on_new_host(|links| {
            let _pod = new_pod();
            links.set_route("10.128.0.0/14".parse().unwrap(), Route::Unreachable).unwrap();
            assert_eq!(links.routes().unwrap().len(), 2);
            links.remove_all().unwrap();
            links.remove_all().unwrap();
            assert_eq!(links.routes().unwrap(), [].into());
            for name in ["stub", "stub-end", "ek0a800005"] {
                assert!(links.index(name).is_err(), "{name}");
            }
        });
    }

    #[test]
    fn a_large_batch_applies_wholly_or_not_at_all() {
        const SET: Set = Set { name: "numbers", key: &[Column::Number], values: Values::None };
        on_new_host(|_| {
            let element = |number: u32| Element { key: vec![number.to_ne_bytes()], value: Value::None };
            let elements: Vec<Element> = (0..50_000).map(element).collect();
            let mut nftables = Nftables::open().unwrap();
            let mut commit = |add: &[Element], delete: &[Element]| {
                let mut batch = Batch::new("test");
                batch.add_table();
                batch.add_set(&SET);
                batch.add_elements(&SET, add);
                batch.delete_elements(&SET, delete);
                nftables.commit(batch)
            };
            let error = commit(&elements[..1], &elements[1..]).unwrap_err().to_string();
            assert!(error.starts_with("cannot delete from the nftables set numbers"), "{error}");
            assert!(commit(&[], &elements[..1]).unwrap_err().is(nix::errno::Errno::ENOENT), "nothing was added");
            commit(&elements, &[]).unwrap();
            commit(&[], &elements).unwrap();
        });
    }
}
