//! stepdown makes it safe to take pods away from a StatefulSet.
