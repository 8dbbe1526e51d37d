//! What is shipped in `deploy/`.

mod helm;
mod kustomize;
mod monitoring;
mod olm;
mod roles;
mod site;
