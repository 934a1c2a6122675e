//! Nodes that have been running: repair, diagnosis, renewal, updates, backups and reset, mostly with no cloud.
//! The tests take turns, most of them with one master and one worker, and each leaves them ready.

mod access;
mod arrivals;
mod backups;
mod broken;
mod credentials;
mod damage;
mod diagnosis;
mod duties;
mod labels;
mod matrix;
mod queue;
mod renewal;
mod repair;
mod reset;
mod secrets;
mod settled;
mod site;
mod status;
mod updates;
mod volumes;
mod waiting;
