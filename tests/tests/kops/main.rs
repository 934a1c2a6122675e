//! keelson in the place of kOps' nodeup. kops-controller and protokube are stand-ins; the rest is real.

mod cases;
mod controller;
mod meaning;
mod on_hosts;
mod site;
mod under_a_root;
