//! Addresses for pods and ports for servers.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener};
use std::ops::Range;
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{LazyLock, Mutex};

use super::lock;

/// Ports below the kernel's ephemeral range, so that no client takes one while its server is down.
const PORTS: Range<u16> = 20_000..31_000;
const PORTS_IN_A_BLOCK: u16 = 100;
/// The second number of a loopback pod's address.
const ADDRESS_BLOCKS: Range<u16> = 16..255;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Network {
    /// Pods live on 127.x.y.z. This needs no privilege, but EndpointSlices reject such addresses.
    Loopback,
    /// Pods live on 10.244.0.0/16, inside `scripts/sealed`.
    Sealed,
}

impl Network {
    /// Outside its own namespace, 10.244.0.0/16 is likely to be a real cluster's pods.
    pub(super) fn verify(self) {
        if self == Self::Loopback {
            return;
        }
        let own = std::fs::read_link("/proc/self/ns/net").ok();
        let outer = std::env::var_os("STEPDOWN_SEALED_FROM");
        let moved = own.zip(outer).is_some_and(|(own, outer)| own != outer);
        let no_way_out = std::fs::read_to_string("/proc/self/net/route")
            .is_ok_and(|table| table.lines().count() <= 1);
        assert!(
            moved && no_way_out && TcpListener::bind((self.service_address(), 0)).is_ok(),
            "refusing to use 10.244.0.0/16 outside a sealed network: run this through cargo or scripts/sealed"
        );
    }

    /// Where the API server finds the webhooks. It speaks HTTP/2 to a loopback address, and otherwise HTTP/1.1, as it
    /// does to a Service.
    pub(super) fn service_address(self) -> Ipv4Addr {
        match self {
            Self::Loopback => Ipv4Addr::LOCALHOST,
            Self::Sealed => Ipv4Addr::new(10, 244, 0, 1),
        }
    }

    /// An address that no other pod of this process has had.
    pub(super) fn fresh_address(self) -> Ipv4Addr {
        static NEXT: AtomicU16 = AtomicU16::new(0);
        static BLOCK: LazyLock<u8> = LazyLock::new(|| {
            let block = claim(Ipv4Addr::new(127, 0, 0, 2), ADDRESS_BLOCKS);
            u8::try_from(block).expect("at most 254")
        });
        let index = NEXT.fetch_add(1, Ordering::Relaxed);
        let high = u8::try_from(index / 250 + 1).expect("a free pod address");
        let low = u8::try_from(index % 250 + 1).expect("at most 250");
        match self {
            Self::Loopback => Ipv4Addr::new(127, *BLOCK, high, low),
            Self::Sealed => Ipv4Addr::new(10, 244, high, low),
        }
    }
}

/// A pod's address families. IPv6 needs [`Network::Sealed`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Families {
    #[default]
    V4,
    V6,
    /// IPv4 is the primary one, but the pod listens on IPv6 alone.
    BothListeningOnV6,
}

impl Families {
    /// The primary address first, and the one that is listened on last.
    pub(super) fn addresses(self, v4: Ipv4Addr) -> Vec<IpAddr> {
        let [.., high, low] = v4.octets();
        let v6 = Ipv6Addr::new(0xfd00, 0x244, 0, 0, 0, 0, high.into(), low.into());
        match self {
            Self::V4 => vec![v4.into()],
            Self::V6 => vec![v6.into()],
            Self::BothListeningOnV6 => vec![v4.into(), v6.into()],
        }
    }
}

/// A free loopback port that no other test or demo on this machine is about to use.
pub fn free_port() -> u16 {
    static UNUSED: Mutex<Range<u16>> = Mutex::new(0..0);
    let mut unused = lock(&UNUSED);
    loop {
        if let Some(port) =
            unused.find(|&port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok())
        {
            return port;
        }
        let blocks = 0..(PORTS.end - PORTS.start) / PORTS_IN_A_BLOCK;
        let first = PORTS.start + claim(Ipv4Addr::new(127, 0, 0, 3), blocks) * PORTS_IN_A_BLOCK;
        *unused = first..first + PORTS_IN_A_BLOCK;
    }
}

/// Takes one of these numbers for as long as this process lives. Several tests and demos can run at once, so each
/// number has a port on the address `register`, and belongs to whoever listens there.
pub fn claim(register: Ipv4Addr, mut numbers: Range<u16>) -> u16 {
    const FIRST_PORT: u16 = 19_000;
    static CLAIMS: Mutex<Vec<TcpListener>> = Mutex::new(Vec::new());
    let take = |number| {
        Some((
            number,
            TcpListener::bind((register, FIRST_PORT + number)).ok()?,
        ))
    };
    let (number, listener) = numbers
        .find_map(take)
        .expect("a number that nobody has claimed");
    lock(&CLAIMS).push(listener);
    number
}
