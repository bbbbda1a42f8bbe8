# etcd's JSON gateway takes a POST for everything, and leaves out fields that are empty or false.
# Only the leader is ever called itself, so a pod that is dead can be scaled away too.
apiVersion: stepdown.dev/v1alpha1
kind: DrainPlan
metadata:
  name: etcd
  annotations:
    stepdown.dev/tested-with: etcd 3.4.16 and 3.4.23
spec:
  description: Stops one member at a time, never the leader, while the rest keep a quorum. A scale-down removes it.
  port: 2379
  maxConcurrent: 1

  isLeader:
    name: leads
    http: {method: POST, path: /v3/maintenance/status, body: "{}"}
    until: has(response.json.leader) && response.json.leader == response.json.header.member_id

  check:
    # A pod can be ready and yet cut off, so each one that stays must serve a read that needs a quorum.
    # Each also shows that members are named after their pods, which the other steps rely on.
    - name: quorum
      target: peers
      read: {method: POST, path: /v3/kv/range, body: "{'key': 'AA==', 'count_only': true}"}
      http: {method: POST, path: /v3/cluster/member/list, body: "{}"}
      until: >-
        read.status == 200 && response.status == 200 && response.json.members.exists(m,
          m.ID == response.json.header.member_id && has(m.name) && m.name == peer.name)
      interval: 2s
      progress: >-
        read.status == 200
          ? 'the member in ' + peer.name + ' is not named after its pod'
          : peer.name + ' cannot read with a quorum: ' + read.text

    # Learners do not vote. A member that has never started has no name, and is known by the host in
    # its peer URL.
    - name: majority
      only: scaleDown
      target: peer
      http: {method: POST, path: /v3/cluster/member/list, body: "{}"}
      until: >-
        2 * size(response.json.members.filter(m, !has(m.isLearner) && has(m.name) && m.name != pod.name
          && group.exists(p, p.name == m.name)))
        > size(response.json.members.filter(m, !has(m.isLearner) && pod.name !=
          (has(m.name) ? m.name : m.peerURLs[0].split('//')[1].split(':')[0].split('.')[0])))
      interval: 2s
      progress: "'too few of the voters that would remain are ready'"

    # A member that restarts still counts, so the others must be a majority of all voters. With one or
    # two voters they never are, and waiting would not help.
    - name: majority-stays-up
      only: restart
      http: {method: POST, path: /v3/cluster/member/list, body: "{}"}
      until: >-
        [response.json.members.filter(m, !has(m.isLearner))].all(voters,
          2 * size(voters.filter(m, has(m.name) && peers.exists(p, p.name == m.name))) > size(voters)
          || size(voters) <= 2)
      interval: 2s
      progress: "'too few of the other voters are ready'"

    # A pod that is not in the list may be a member under another name. So it counts as no member only
    # if every member is some other pod: a ready one of the group, or a lower ordinal of the set.
    - name: member
      only: scaleDown
      target: peer
      read: {method: POST, path: /v3/kv/range, body: "{'key': 'AA==', 'count_only': true}"}
      http: {method: POST, path: /v3/cluster/member/list, body: "{}"}
      until: >-
        size(response.json.members
          .map(m, has(m.name) ? m.name : m.peerURLs[0].split('//')[1].split(':')[0].split('.')[0])
          .filter(name, name == pod.name)) == 1
        || response.json.members
          .map(m, has(m.name) ? m.name : m.peerURLs[0].split('//')[1].split(':')[0].split('.')[0])
          .all(name, name != pod.name && (group.exists(p, p.name == name)
            || name.startsWith(set.name + '-') && int(name.split(set.name + '-')[1]) < pod.ordinal))
      interval: 2s
      progress: >-
        'cannot tell which member is ' + pod.name + ' among '
        + response.json.members.map(m, has(m.name) ? m.name : m.peerURLs[0]).join(', ')
      save:
        # It is empty if the pod is no member.
        id: >-
          response.json.members.filter(m, pod.name ==
            (has(m.name) ? m.name : m.peerURLs[0].split('//')[1].split(':')[0].split('.')[0]))
          .map(m, m.ID).join('')

  # Stopping the leader would lose nothing, but writes would stall until the next election.
  handOver:
    - name: own-id
      only: restart
      http: {method: POST, path: /v3/maintenance/status, body: "{}"}
      save:
        id: response.json.header.member_id

    - name: leader
      target: peer
      http: {method: POST, path: /v3/maintenance/status, body: "{}"}
      until: has(response.json.leader)
      interval: 1s
      progress: "'there is no leader'"
      save:
        leader: response.json.leader
        successor: response.json.header.member_id
        successorPod: peer.name

    # If either pod fails meanwhile, the step ends and an election decides.
    - name: transfer
      if: >-
        saved.leader == saved.id && group.exists(p, p.name == pod.name)
        && peers.exists(p, p.name == saved.successorPod)
      http: {method: POST, path: /v3/maintenance/transfer-leadership, body: "{'targetID': saved.successor}"}
      until: response.status == 200 || response.text.contains('not leader')
      interval: 1s
      progress: response.text

  remove:
    # etcd answers 503, "unhealthy cluster", until the others have been connected for five seconds.
    - name: remove
      target: peer
      read: {method: POST, path: /v3/cluster/member/list, body: "{}"}
      if: read.json.members.exists(m, m.ID == saved.id)
      http: {method: POST, path: /v3/cluster/member/remove, body: "{'ID': saved.id}"}
      interval: 2s

    # A member list is one member's own view. The read before it brings that view up to date.
    - name: confirm
      target: peer
      read: {method: POST, path: /v3/kv/range, body: "{'key': 'AA==', 'count_only': true}"}
      http: {method: POST, path: /v3/cluster/member/list, body: "{}"}
      until: "!response.json.members.exists(m, m.ID == saved.id || has(m.name) && m.name == pod.name)"
      interval: 1s
      progress: pod.name + ' is still in the member list'

  probes:
    - path: /version
