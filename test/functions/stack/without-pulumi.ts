/** The variables of a process for which Pulumi is not installed. */
export const WITHOUT_PULUMI = { LONGSHORE_PULUMI: '/nonexistent' };
