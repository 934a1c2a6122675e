//! Nodes that have been running: repair, diagnosis, renewal and reset, on clusters with no cloud.
//! The tests take turns, most of them with one master and one worker, and each leaves them ready.

mod broken;
mod diagnosis;
mod matrix;
mod renewal;
mod repair;
mod reset;
mod secrets;
mod site;
