//! The IDs of things in a cloud.

name_type!(Zone);
name_type!(SubnetId);
name_type!(RouteTableId);
name_type!(PeerId);
name_type!(InstanceId);
name_type!(InterfaceId);
name_type! {
    /// The cloud's BGP router, which the user provides.
    RouteServerId
}
name_type! {
    /// Names a [`PeerSet`](super::PeerSet). On AWS it is the ID of a route server endpoint, and
    /// elsewhere the cloud's name and the router's.
    PeerSetId
}
name_type! {
    /// `status.infrastructureName`, which tells this cluster's peers from another's.
    ClusterId
}
