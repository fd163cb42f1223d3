"""The machines that a run uses: what they are, joining hosts, and placing replicas on them."""
