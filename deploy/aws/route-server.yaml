AWSTemplateFormatVersion: "2010-09-09"
Description: >-
  What peerkeeper needs in a cluster's VPC: a route server, two endpoints in each subnet, propagation,
  security group rules and the operator's IAM role. peerkeeper creates the peers.

Parameters:
  VpcId:
    Type: AWS::EC2::VPC::Id
  Subnet1:
    Type: String
    Description: The router nodes' subnet in one zone. Subnet2 and Subnet3 are for other zones
    AllowedPattern: ^subnet-[0-9a-f]+$
  Subnet2: {Type: String, Default: "", AllowedPattern: "^(subnet-[0-9a-f]+)?$"}
  Subnet3: {Type: String, Default: "", AllowedPattern: "^(subnet-[0-9a-f]+)?$"}
  RouteTable1:
    Type: String
    Description: A route table that gets routes to the cluster's networks, such as that of the clients' subnet
    AllowedPattern: ^rtb-[0-9a-f]+$
  RouteTable2: {Type: String, Default: "", AllowedPattern: "^(rtb-[0-9a-f]+)?$"}
  RouteTable3: {Type: String, Default: "", AllowedPattern: "^(rtb-[0-9a-f]+)?$"}
  AmazonSideAsn:
    Type: Number
    Description: The route server's ASN. It must differ from spec.bgp.localASN
    Default: 65000
    MinValue: 1
    MaxValue: 4294967294
  VpcCidr:
    Type: String
    Description: The VPC's range. The rules let BGP, BFD and the clients' traffic in from there
    AllowedPattern: ^([0-9]{1,3}\.){3}[0-9]{1,3}/[0-9]{1,2}$
  ClientTraffic:
    Type: String
    Description: What clients may send. A security group ignores the destination, so "all" opens the router nodes' own ports too
    AllowedValues: [icmp, all]
    Default: icmp
  SecurityGroupId:
    Type: String
    Description: A group of the router nodes to add the rules to. If empty, a group is created for you to attach
    AllowedPattern: ^(sg-[0-9a-f]+)?$
    Default: ""
  OidcIssuer:
    Type: String
    Description: The cluster's service account issuer, without https://. If empty, no role is created
    AllowedPattern: ^[A-Za-z0-9._/-]*$
    Default: ""
  Namespace:
    Type: String
    Description: The operator's namespace
    AllowedPattern: ^[a-z0-9-]+$
    Default: openshift-bgp-cloud-connector

Conditions:
  CreatesGroup: {Fn::Equals: [{Ref: SecurityGroupId}, ""]}
  CreatesRole: {Fn::Not: [{Fn::Equals: [{Ref: OidcIssuer}, ""]}]}
  HasSubnet2: {Fn::Not: [{Fn::Equals: [{Ref: Subnet2}, ""]}]}
  HasSubnet3: {Fn::Not: [{Fn::Equals: [{Ref: Subnet3}, ""]}]}
  HasRouteTable2: {Fn::Not: [{Fn::Equals: [{Ref: RouteTable2}, ""]}]}
  HasRouteTable3: {Fn::Not: [{Fn::Equals: [{Ref: RouteTable3}, ""]}]}
  AllowsAll: {Fn::Equals: [{Ref: ClientTraffic}, all]}

Resources:
  RouteServer:
    Type: AWS::EC2::RouteServer
    Properties:
      AmazonSideAsn: {Ref: AmazonSideAsn}
      # With it, routes would keep pointing at dead nodes.
      PersistRoutes: disable
      Tags:
        - {Key: Name, Value: {Ref: AWS::StackName}}

  Association:
    Type: AWS::EC2::RouteServerAssociation
    Properties:
      RouteServerId: {Fn::GetAtt: [RouteServer, Id]}
      VpcId: {Ref: VpcId}

  Propagation1:
    Type: AWS::EC2::RouteServerPropagation
    DependsOn: Association
    Properties: {RouteServerId: {Fn::GetAtt: [RouteServer, Id]}, RouteTableId: {Ref: RouteTable1}}
  Propagation2:
    Type: AWS::EC2::RouteServerPropagation
    Condition: HasRouteTable2
    DependsOn: Association
    Properties: {RouteServerId: {Fn::GetAtt: [RouteServer, Id]}, RouteTableId: {Ref: RouteTable2}}
  Propagation3:
    Type: AWS::EC2::RouteServerPropagation
    Condition: HasRouteTable3
    DependsOn: Association
    Properties: {RouteServerId: {Fn::GetAtt: [RouteServer, Id]}, RouteTableId: {Ref: RouteTable3}}

  Endpoint1A:
    Type: AWS::EC2::RouteServerEndpoint
    DependsOn: Association
    Properties: {RouteServerId: {Fn::GetAtt: [RouteServer, Id]}, SubnetId: {Ref: Subnet1}}
  Endpoint1B:
    Type: AWS::EC2::RouteServerEndpoint
    DependsOn: Association
    Properties: {RouteServerId: {Fn::GetAtt: [RouteServer, Id]}, SubnetId: {Ref: Subnet1}}
  Endpoint2A:
    Type: AWS::EC2::RouteServerEndpoint
    Condition: HasSubnet2
    DependsOn: Association
    Properties: {RouteServerId: {Fn::GetAtt: [RouteServer, Id]}, SubnetId: {Ref: Subnet2}}
  Endpoint2B:
    Type: AWS::EC2::RouteServerEndpoint
    Condition: HasSubnet2
    DependsOn: Association
    Properties: {RouteServerId: {Fn::GetAtt: [RouteServer, Id]}, SubnetId: {Ref: Subnet2}}
  Endpoint3A:
    Type: AWS::EC2::RouteServerEndpoint
    Condition: HasSubnet3
    DependsOn: Association
    Properties: {RouteServerId: {Fn::GetAtt: [RouteServer, Id]}, SubnetId: {Ref: Subnet3}}
  Endpoint3B:
    Type: AWS::EC2::RouteServerEndpoint
    Condition: HasSubnet3
    DependsOn: Association
    Properties: {RouteServerId: {Fn::GetAtt: [RouteServer, Id]}, SubnetId: {Ref: Subnet3}}

  RouterGroup:
    Type: AWS::EC2::SecurityGroup
    Condition: CreatesGroup
    Properties:
      GroupDescription: The router nodes of peerkeeper
      VpcId: {Ref: VpcId}

  Bgp:
    Type: AWS::EC2::SecurityGroupIngress
    Properties:
      Description: BGP from the endpoints of the route server
      GroupId: {Fn::If: [CreatesGroup, {Ref: RouterGroup}, {Ref: SecurityGroupId}]}
      IpProtocol: tcp
      FromPort: 179
      ToPort: 179
      CidrIp: {Ref: VpcCidr}

  Bfd:
    Type: AWS::EC2::SecurityGroupIngress
    Properties:
      Description: BFD from the endpoints of the route server
      GroupId: {Fn::If: [CreatesGroup, {Ref: RouterGroup}, {Ref: SecurityGroupId}]}
      IpProtocol: udp
      FromPort: 3784
      ToPort: 3784
      CidrIp: {Ref: VpcCidr}

  Clients:
    Type: AWS::EC2::SecurityGroupIngress
    Properties:
      Description: Traffic to the advertised networks
      GroupId: {Fn::If: [CreatesGroup, {Ref: RouterGroup}, {Ref: SecurityGroupId}]}
      IpProtocol: {Fn::If: [AllowsAll, "-1", icmp]}
      FromPort: {Fn::If: [AllowsAll, {Ref: AWS::NoValue}, -1]}
      ToPort: {Fn::If: [AllowsAll, {Ref: AWS::NoValue}, -1]}
      CidrIp: {Ref: VpcCidr}

  Role:
    Type: AWS::IAM::Role
    Condition: CreatesRole
    Properties:
      Description: The peerkeeper operator
      # As text, because the issuer is part of two keys.
      AssumeRolePolicyDocument:
        Fn::Sub: |
          {
            "Version": "2012-10-17",
            "Statement": [{
              "Effect": "Allow",
              "Action": "sts:AssumeRoleWithWebIdentity",
              "Principal": {"Federated": "arn:${AWS::Partition}:iam::${AWS::AccountId}:oidc-provider/${OidcIssuer}"},
              "Condition": {"StringEquals": {
                "${OidcIssuer}:sub": "system:serviceaccount:${Namespace}:openshift-bgp-cloud-connector-controller-manager",
                "${OidcIssuer}:aud": ["openshift", "sts.amazonaws.com"]
              }}
            }]
          }
      Policies:
        - PolicyName: peerkeeper
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              # The actions of ../iam/policy.json and ../iam/optional.json.
              - Effect: Allow
                Resource: "*"
                Action:
                  - ec2:CreateRouteServerPeer
                  - ec2:CreateTags
                  - ec2:DeleteRouteServerPeer
                  - ec2:DescribeInstances
                  - ec2:DescribeRouteServerEndpoints
                  - ec2:DescribeRouteServerPeers
                  - ec2:DescribeRouteServers
                  - ec2:DescribeSubnets
                  - ec2:DescribeVpcs
                  - ec2:GetRouteServerAssociations
                  - ec2:GetRouteServerPropagations
                  - ec2:GetRouteServerRoutingDatabase
                  - ec2:ModifyNetworkInterfaceAttribute

Outputs:
  RouteServerId:
    Description: For spec.aws.routeServerIDs
    Value: {Fn::GetAtt: [RouteServer, Id]}
  SecurityGroupId:
    Description: The router nodes must be in this group
    Value: {Fn::If: [CreatesGroup, {Ref: RouterGroup}, {Ref: SecurityGroupId}]}
  RoleArn:
    Condition: CreatesRole
    Description: For ROLEARN, or the chart's credentials.roleARN
    Value: {Fn::GetAtt: [Role, Arn]}
