//! Claims a port at start-up, so that a busy one is an error before anything else runs. The
//! listener is later handed to [`super::serve()`].

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener},
};

use socket2::{Domain, Socket, Type};

/// The length of the accept queue, which must hold a burst of new connections from the API servers.
/// The kernel lowers it to its own limit.
const BACKLOG: i32 = 4096;

/// A port could not be bound. The message names the flag that the user should change.
#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address} (-{flag}): {cause}")]
pub struct Error {
    address: SocketAddr,
    flag: &'static str,
    cause: io::Error,
}

/// Listens on `address`, or else on every address of both families. `flag` is the name of the flag
/// that set the port.
pub fn bind(address: Option<IpAddr>, port: u16, flag: &'static str) -> Result<TcpListener, Error> {
    let mut target = SocketAddr::new(address.unwrap_or(Ipv6Addr::UNSPECIFIED.into()), port);
    let mut socket = claim(target);
    // A kernel without IPv6 says so with several different errors, so any error leads to a try with
    // IPv4. The exception is a busy port, which falling back would hide.
    let may_lack_ipv6 = socket
        .as_ref()
        .is_err_and(|error| error.kind() != io::ErrorKind::AddrInUse);
    if address.is_none() && may_lack_ipv6 {
        target.set_ip(Ipv4Addr::UNSPECIFIED.into());
        socket = claim(target);
    }
    socket
        .and_then(|socket| socket.listen(BACKLOG).map(|()| socket.into()))
        .map_err(|cause| {
            let flag = if cause.kind() == io::ErrorKind::AddrNotAvailable {
                "server.address"
            } else {
                flag
            };
            Error {
                address: target,
                flag,
                cause,
            }
        })
}

fn claim(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        // Accept IPv4 on this socket too. Whether that is the default depends on a sysctl.
        socket.set_only_v6(false)?;
    }
    // This lets a restarted process bind while its predecessor's connections are in TIME_WAIT.
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    Ok(socket)
}
