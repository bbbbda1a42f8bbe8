apiVersion: stepdown.dev/v1alpha1
kind: DrainPlan
metadata:
  name: opensearch
  annotations:
    stepdown.dev/tested-with: OpenSearch 2.19.1 and 3.5.0
spec:
  description: Restarts OpenSearch nodes only while green. A scale-down moves the node's shards away and takes its vote.
  port: 9200
  params:
    # Set this to yellow for a cluster that is never green.
    health: green
  # Voting exclusions can only be cleared all at once, so only one may be ours at a time.
  maxConcurrent: 1
  # The shards need somewhere to go.
  minReplicas: 1

  # Every restart of the cluster manager causes an election, so it should restart only once.
  isLeader:
    name: manages
    http: {path: "/_cat/cluster_manager?format=json&h=node"}
    until: response.json.exists(manager, manager.node == pod.name)

  check:
    - name: health
      target: peer
      http: {path: "/_cluster/health?filter_path=status"}
      until: response.json.status in ['green', params.health]
      progress: "'the cluster is ' + response.json.status"

  # Allocation is not limited to primaries meanwhile. A pod that stayed away would then leave its shards without
  # replicas for good, whereas OpenSearch itself waits a minute before it copies them elsewhere.
  handOver:
    # A node recovers sooner if it has no operations to replay.
    - name: flush
      only: restart
      http: {method: POST, path: "/_flush?wait_if_ongoing=false"}

  drain:
    # A node that is absent, or has another name than its pod, would seem to have no shards.
    - name: find-node
      target: peer
      http: {path: "/_cat/nodes?format=json&full_id=true&h=id,name,node.role"}
      until: response.json.filter(node, node.name == pod.name).size() == 1
      progress: "'the cluster needs exactly one node named ' + pod.name"
      save:
        id: response.json.filter(node, node.name == pod.name)[0].id
        votes: response.json.exists(node, node.name == pod.name && node['node.role'].contains('m'))

    # Ours could not be cleared without clearing those of others, so they have to go first.
    # A pod that restarts comes here again, and must not take our exclusion for the user's.
    - name: note-voting
      target: peer
      if: saved.votes && !has(saved.votingIsOurs)
      http: &voting-exclusions
        path: /_cluster/state/metadata?filter_path=metadata.cluster_coordination.voting_config_exclusions.node_name
      until: >-
        !has(response.json.metadata) ||
        response.json.metadata.cluster_coordination.voting_config_exclusions.all(node, node.node_name == pod.name)
      progress: >-
        'waiting for these voting exclusions to be cleared: ' +
        response.json.metadata.cluster_coordination.voting_config_exclusions.map(node, node.node_name).join(', ')
      save:
        votingIsOurs: "!has(response.json.metadata)"

    # A transient list hides a persistent one, so the name goes into whichever is in force.
    - name: note-exclusions
      target: peer
      if: "!has(saved.layer)"
      http: &exclusions
        path: /_cluster/settings?filter_path=*.cluster.routing.allocation.exclude._name
      save:
        layer: "has(response.json.transient) ? 'transient' : 'persistent'"
        exclusionIsOurs: >-
          response.json.size() == 0 ||
          response.json[has(response.json.transient) ? 'transient' : 'persistent']
            .cluster.routing.allocation.exclude._name.split(',').all(name, name.trim() != pod.name)

    # The list is shared with the user, so each change starts from what it holds at that moment.
    - name: exclude
      target: peer
      read: *exclusions
      if: saved.exclusionIsOurs
      http:
        method: PUT
        path: /_cluster/settings
        body: >-
          {saved.layer: {'cluster.routing.allocation.exclude._name': (
            (saved.layer in read.json ? read.json[saved.layer].cluster.routing.allocation.exclude._name : '')
              .split(',').filter(name, !(name.trim() in ['', pod.name])) + [pod.name]
          ).join(',')}}
      until: response.json.acknowledged
      undo:
        read: *exclusions
        if: &still-excluded >-
          has(saved.layer) && saved.exclusionIsOurs && saved.layer in read.json &&
          read.json[saved.layer].cluster.routing.allocation.exclude._name
            .split(',').exists(name, name.trim() == pod.name)
        # A persistent list that held only our name is removed. A transient one was there before us.
        http: &include
          method: PUT
          path: /_cluster/settings
          body: >-
            {saved.layer: {'cluster.routing.allocation.exclude._name':
              saved.layer == 'persistent' && read.json.persistent.cluster.routing.allocation.exclude._name == pod.name
                ? null
                : read.json[saved.layer].cluster.routing.allocation.exclude._name
                    .split(',').filter(name, name.trim() != pod.name).join(',')
            }}
        until: response.json.acknowledged

    # One snapshot must show the node present, no shard on it, and no primary without a node:
    # a node that has just restarted holds shards that are not yet assigned to it again.
    - name: move-shards
      target: peer
      read: *exclusions
      http: &shards
        path: "/_cluster/state/nodes,routing_nodes?filter_path=nodes.{{ saved.id }}.name,\
          routing_nodes.nodes.{{ saved.id }}.primary,routing_nodes.unassigned.primary"
      until: &empty >-
        has(response.json.nodes) && (
          !has(response.json.routing_nodes) ||
          !has(response.json.routing_nodes.nodes) && response.json.routing_nodes.unassigned.all(shard, !shard.primary)
        )
      # Someone has overwritten the list, so the shards would stay, or come back.
      failIf: &exclusion-lost >-
        read.json.size() == 0 ||
        read.json[has(read.json.transient) ? 'transient' : 'persistent']
          .cluster.routing.allocation.exclude._name.split(',').all(name, name.trim() != pod.name)
      progress: &shards-left >-
        !has(response.json.nodes) ? 'the node has left the cluster'
        : !has(response.json.routing_nodes) ? 'no shards left'
        : has(response.json.routing_nodes.nodes)
          ? 'shards left: ' + string(response.json.routing_nodes.nodes[saved.id].size())
        : 'a primary shard is unassigned'

    # This comes late, because the cluster has fewer voters from here on. A cluster manager resigns.
    - name: exclude-from-voting
      target: peer
      if: saved.votes
      http: {method: POST, path: "/_cluster/voting_config_exclusions?node_names={{ pod.name }}"}
      undo:
        read: *voting-exclusions
        # If the user has added one since, ours stays until they clear theirs.
        if: &only-our-vote >-
          has(saved.votingIsOurs) && saved.votingIsOurs && has(read.json.metadata) &&
          read.json.metadata.cluster_coordination.voting_config_exclusions.all(node, node.node_name == pod.name)
        http: &clear-voting
          method: DELETE
          path: /_cluster/voting_config_exclusions?wait_for_removal=false

    # An election may have taken a while.
    - name: still-empty
      target: peer
      read: *exclusions
      http: *shards
      until: *empty
      failIf: *exclusion-lost
      progress: *shards-left

  # An ordinal that returns must get shards and a vote again.
  cleanUp:
    - name: clear-voting
      target: peer
      read: *voting-exclusions
      if: *only-our-vote
      http: *clear-voting
    - name: clear-exclusion
      target: peer
      read: *exclusions
      if: *still-excluded
      http: *include
      until: response.json.acknowledged

  resume:
    # A pod can be ready before its node has joined, and the cluster may be green without it.
    - name: rejoined
      only: restart
      http: {path: "/_cat/nodes?format=json&h=name"}
      until: response.json.exists(node, node.name == pod.name)
      interval: 2s
      progress: "'the node has not joined the cluster'"

  probes:
    - path: /_cluster/settings?filter_path=*.cluster.routing.allocation.exclude._name
      prepared: >-
        response.json.size() > 0 &&
        response.json[has(response.json.transient) ? 'transient' : 'persistent']
          .cluster.routing.allocation.exclude._name.split(',').exists(name, name.trim() == pod.name)
