apiVersion: stepdown.dev/v1alpha1
kind: DrainPlan
metadata:
  name: patroni
  annotations:
    stepdown.dev/tested-with: Patroni 3.0.2 and 4.1.5
spec:
  description: Waits for a replica that has caught up, and switches over to it if the pod is Patroni's primary.
  port: 8008
  params:
    # In bytes. This is also Patroni's default for maximum_lag_on_failover.
    maxLag: "1048576"
  # Each pod goes right after its own hand-over, so the role has little time to come back to it.
  maxConcurrent: 1
  # The primary needs a successor.
  minReplicas: 1

  isLeader:
    name: leads
    http: {path: /leader}

  check:
    # In strict synchronous mode a primary without a replica takes no writes.
    - name: strict-mode
      only: scaleDown
      target: peer
      http: {path: /config}
      until: >-
        peers.size() > 1 ||
        !['synchronous_mode', 'synchronous_mode_strict'].all(key,
          !(response.json[?key].orValue(false) in [false, 'off', null]))
      progress: "'synchronous_mode_strict needs two pods that stay'"

    # Members are matched to pods by name, so a cluster that names them otherwise never passes.
    # Before Patroni 3.0.4, a replica that streams is only called running.
    - name: successor
      target: peer
      http: &cluster {path: /cluster}
      until: >-
        !has(response.json.pause) && !has(response.json.scheduled_switchover) &&
        response.json.members.exists(member, member.role.endsWith('leader')) &&
        response.json.members.exists(member,
          peers.exists(stays, stays.name == member.name) && member.state in ['running', 'streaming'] && (
            member.role.endsWith('leader') ||
            member.lag != 'unknown' && member.lag <= int(params.maxLag) &&
            member.?tags.?nofailover.orValue(false) != true
          ))
      progress: >-
        has(response.json.pause) ? 'Patroni is paused'
        : has(response.json.scheduled_switchover) ? 'a switchover is scheduled'
        : 'no pod that stays can be the primary: ' + response.json.members.filter(member, has(member.lag))
            .map(member, member.name + ' is ' + member.state + ' with lag ' + string(member.lag)).join(', ')

  handOver:
    # Only the primary knows who is connected to it at this moment.
    - name: streaming
      read: *cluster
      if: &leads read.json.members.exists(member, member.name == pod.name && member.role.endsWith('leader'))
      http: {path: /patroni}
      until: >-
        has(response.json.replication) && response.json.replication.exists(replica,
          replica.state == 'streaming' && peers.exists(stays, stays.name == replica.application_name))
      progress: "'no pod that stays is streaming from the primary'"
      save:
        streaming: >-
          response.json.replication.filter(replica, replica.state == 'streaming').map(replica, replica.application_name)

    # The candidate is a pod that stays. In synchronous mode Patroni accepts only a synchronous
    # standby; if that one is leaving too, it hands over again when its turn comes.
    - name: switch-over
      read: *cluster
      if: *leads
      http:
        method: POST
        path: /switchover
        body: >-
          {'leader': pod.name, 'candidate': read.json.members.filter(member,
            member.name in saved.streaming && member.lag != 'unknown' && member.lag <= int(params.maxLag) &&
            member.?tags.?nofailover.orValue(false) != true &&
            (read.json.members.exists(other, other.role.endsWith('_standby'))
              ? member.role.endsWith('_standby')
              : peers.exists(stays, stays.name == member.name))
          )[0].name}
      # 202 means only scheduled, and 412 that the candidate is not fit at the moment.
      until: response.status == 200
      failIf: response.status in [400, 401, 403]
      progress: response.text
      timeout: 5m

    # A pod that stays must see it too. If the role has come back, the timeout gives the drain up.
    - name: new-primary
      target: peer
      http: *cluster
      until: >-
        response.json.members.exists(member,
          member.name != pod.name && member.role.endsWith('leader') && member.state in ['running', 'streaming'])
      progress: "'no other member is the primary yet'"
      interval: 1s
      timeout: 5m

  probes:
    - path: /cluster
