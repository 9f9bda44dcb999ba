<!-- Pacemaker's configuration for three nodes and two volumes. docs/cluster.md says how to load it. -->
<configuration>
  <crm_config>
    <cluster_property_set id="cib-bootstrap-options">
      <!-- XFS is destroyed if two nodes mount it. Only fencing prevents that. -->
      <nvpair id="fencing" name="stonith-enabled" value="true"/>
      <nvpair id="fencing-action" name="stonith-action" value="off"/>
      <nvpair id="fencing-reaction" name="fence-reaction" value="stop"/>
      <nvpair id="without-quorum" name="no-quorum-policy" value="stop"/>
      <!-- A file server's load average is high when all is well, and must not slow a failover. -->
      <nvpair id="no-throttling" name="load-threshold" value="0%"/>
      <nvpair id="first-election" name="dc-deadtime" value="5s"/>
    </cluster_property_set>
  </crm_config>
  <nodes/>
  <resources>
    <!-- Each node's management controller. Any fence agent that cuts a node's power will do. -->
    <primitive id="fence-node1" class="stonith" type="fence_ipmilan">
      <instance_attributes id="fence-node1-settings">
        <nvpair id="fence-node1-host" name="pcmk_host_list" value="node1"/>
        <nvpair id="fence-node1-ip" name="ip" value="10.10.2.1"/>
        <nvpair id="fence-node1-lanplus" name="lanplus" value="1"/>
        <nvpair id="fence-node1-username" name="username" value="fence"/>
        <nvpair id="fence-node1-password" name="password_script" value="/etc/pacemaker/ipmi-password"/>
      </instance_attributes>
      <operations>
        <op id="fence-node1-monitor" name="monitor" interval="10min" timeout="60s"/>
      </operations>
    </primitive>
    <primitive id="fence-node2" class="stonith" type="fence_ipmilan">
      <instance_attributes id="fence-node2-settings">
        <nvpair id="fence-node2-host" name="pcmk_host_list" value="node2"/>
        <nvpair id="fence-node2-ip" name="ip" value="10.10.2.2"/>
        <nvpair id="fence-node2-lanplus" name="lanplus" value="1"/>
        <nvpair id="fence-node2-username" name="username" value="fence"/>
        <nvpair id="fence-node2-password" name="password_script" value="/etc/pacemaker/ipmi-password"/>
      </instance_attributes>
      <operations>
        <op id="fence-node2-monitor" name="monitor" interval="10min" timeout="60s"/>
      </operations>
    </primitive>
    <primitive id="fence-node3" class="stonith" type="fence_ipmilan">
      <instance_attributes id="fence-node3-settings">
        <nvpair id="fence-node3-host" name="pcmk_host_list" value="node3"/>
        <nvpair id="fence-node3-ip" name="ip" value="10.10.2.3"/>
        <nvpair id="fence-node3-lanplus" name="lanplus" value="1"/>
        <nvpair id="fence-node3-username" name="username" value="fence"/>
        <nvpair id="fence-node3-password" name="password_script" value="/etc/pacemaker/ipmi-password"/>
      </instance_attributes>
      <operations>
        <op id="fence-node3-monitor" name="monitor" interval="10min" timeout="60s"/>
      </operations>
    </primitive>

    <!-- A volume starts in this order, and stops in reverse: clients are told while the address is still there. -->
    <group id="volume-a">
      <primitive id="a-mount" class="ocf" provider="heartbeat" type="Filesystem">
        <instance_attributes id="a-mount-settings">
          <nvpair id="a-mount-device" name="device" value="/dev/mapper/volume-a"/>
          <nvpair id="a-mount-directory" name="directory" value="/srv/a"/>
          <nvpair id="a-mount-fstype" name="fstype" value="xfs"/>
          <nvpair id="a-mount-force" name="force_unmount" value="safe"/>
        </instance_attributes>
        <operations>
          <op id="a-mount-monitor" name="monitor" interval="30s" timeout="60s"/>
        </operations>
      </primitive>
      <primitive id="a-address" class="ocf" provider="heartbeat" type="IPaddr2">
        <instance_attributes id="a-address-settings">
          <nvpair id="a-address-ip" name="ip" value="10.10.1.101"/>
          <nvpair id="a-address-netmask" name="cidr_netmask" value="24"/>
        </instance_attributes>
        <operations>
          <op id="a-address-monitor" name="monitor" interval="30s" timeout="60s"/>
        </operations>
      </primitive>
      <primitive id="a-server" class="ocf" provider="fusionpy" type="server">
        <instance_attributes id="a-server-settings">
          <nvpair id="a-server-name" name="name" value="a"/>
          <nvpair id="a-server-config" name="config" value="/srv/a/fusionpy.toml"/>
        </instance_attributes>
        <operations>
          <op id="a-server-monitor" name="monitor" interval="5s" timeout="60s"/>
        </operations>
      </primitive>
    </group>

    <group id="volume-b">
      <primitive id="b-mount" class="ocf" provider="heartbeat" type="Filesystem">
        <instance_attributes id="b-mount-settings">
          <nvpair id="b-mount-device" name="device" value="/dev/mapper/volume-b"/>
          <nvpair id="b-mount-directory" name="directory" value="/srv/b"/>
          <nvpair id="b-mount-fstype" name="fstype" value="xfs"/>
          <nvpair id="b-mount-force" name="force_unmount" value="safe"/>
        </instance_attributes>
        <operations>
          <op id="b-mount-monitor" name="monitor" interval="30s" timeout="60s"/>
        </operations>
      </primitive>
      <primitive id="b-address" class="ocf" provider="heartbeat" type="IPaddr2">
        <instance_attributes id="b-address-settings">
          <nvpair id="b-address-ip" name="ip" value="10.10.1.102"/>
          <nvpair id="b-address-netmask" name="cidr_netmask" value="24"/>
        </instance_attributes>
        <operations>
          <op id="b-address-monitor" name="monitor" interval="30s" timeout="60s"/>
        </operations>
      </primitive>
      <primitive id="b-server" class="ocf" provider="fusionpy" type="server">
        <instance_attributes id="b-server-settings">
          <nvpair id="b-server-name" name="name" value="b"/>
          <nvpair id="b-server-config" name="config" value="/srv/b/fusionpy.toml"/>
        </instance_attributes>
        <operations>
          <op id="b-server-monitor" name="monitor" interval="5s" timeout="60s"/>
        </operations>
      </primitive>
    </group>
  </resources>
  <constraints>
    <!-- Volumes keep apart while there are nodes enough, but none is moved for that. -->
    <rsc_colocation id="spread" score="-10">
      <resource_set id="spread-volumes">
        <resource_ref id="volume-a"/>
        <resource_ref id="volume-b"/>
      </resource_set>
    </rsc_colocation>
    <rsc_location id="fence-node1-elsewhere" rsc="fence-node1" node="node1" score="-INFINITY"/>
    <rsc_location id="fence-node2-elsewhere" rsc="fence-node2" node="node2" score="-INFINITY"/>
    <rsc_location id="fence-node3-elsewhere" rsc="fence-node3" node="node3" score="-INFINITY"/>
  </constraints>
  <rsc_defaults>
    <meta_attributes id="resource-defaults">
      <!-- Every move is a pause, so a volume stays where it is when a node comes back. -->
      <nvpair id="stay" name="resource-stickiness" value="1000"/>
      <!-- A server that fails is restarted in place. The third failure, with under 10 minutes between them, moves it. -->
      <nvpair id="failures" name="migration-threshold" value="3"/>
      <nvpair id="forget-failures" name="failure-timeout" value="10min"/>
    </meta_attributes>
  </rsc_defaults>
  <op_defaults>
    <meta_attributes id="operation-defaults">
      <nvpair id="patience" name="timeout" value="60s"/>
    </meta_attributes>
  </op_defaults>
</configuration>
