//! The IDs that only AWS has.

name_type!(Region);
name_type!(VpcId);
