# The count of every zone.
replicas: 3
# The order in which Helm sends the zones to the API server.
order: abc
# The minimum time between two zones' scale-downs.
spacing: 3s
# The value of stepdown.dev/downscale-mode, if any.
mode: ""
# Whether zone b follows a, and c follows b, as in the mimir-distributed chart.
follow: false
# The name of a ReplicaTemplate for every zone to mirror, if any.
mirror: ""
# A change of this edits each set, and leaves its pods alone.
note: first
# A change of this gives each set a new pod template.
image: app:1
# Whether each pod has the claim data-<pod>.
claims: false
