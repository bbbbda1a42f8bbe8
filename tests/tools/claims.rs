//! Tests and demos that run at once never get the same addresses or ports.

use std::net::{Ipv4Addr, TcpListener};

use crate::harness::claim;

#[test]
fn a_number_that_is_claimed_is_passed_over() {
    // Nothing but this test claims on this address.
    let [_, high, middle, low] = std::process::id().to_be_bytes();
    let register = Ipv4Addr::new(127, high + 128, middle, low);
    let _of_another_program = TcpListener::bind((register, 19_001)).unwrap();
    assert_eq!([(); 3].map(|()| claim(register, 0..4)), [0, 2, 3]);
}
